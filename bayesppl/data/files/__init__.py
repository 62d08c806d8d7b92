"""Reading CSV, TSV, xlsx and Parquet files as people really save them."""

from .whole import read_cells, read_table

__all__ = ["read_cells", "read_table"]
