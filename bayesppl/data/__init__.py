"""From frames to typed rows: columns, labels and splits."""

from .columns import Column, numeric_cells, unusable_columns
from .frames import as_frame, by_position, find_column, has_index, missing_patterns
from .labels import (
    aligned,
    as_coordinate,
    distinct_labels,
    in_order,
    over_labels,
    over_rows,
    plain,
    positions_of,
    prior_vector,
    require_classes,
    text_of,
    truth_codes,
)
from .layout import Layout, Rows
from .sketch import KEPT_HASHES, RowSketch, hash_rows, hash_scores
from .splits import Split, splits_of, stratified
