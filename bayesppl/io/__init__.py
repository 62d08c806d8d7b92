"""From files to frames: CSV, TSV, xlsx and Parquet as people really save them."""

from .column_typer import ColumnTyper, one_spelling
from .files import open_table, read_cells, typed_by_look
from .reading import Reading, cleaned
from .table_file import Block, TableFile
