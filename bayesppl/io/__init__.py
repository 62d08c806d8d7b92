"""From files to frames: text, workbooks, Parquet and statistics packages' files, as people really save them."""

from .cells import cleaned, folded
from .column_typer import ColumnTyper, one_spelling
from .files import NOT_TEXT, PACKED, PARQUET, open_table, read_cells, typed_by_look
from .grid_file import Expected
from .reading import Reading, Spellings
from .table_file import Block, TableFile
