"""From frames to typed rows: columns, labels and splits."""

from .columns import FEW_NUMBERS, ROUNDING, Column, Unusable, are_numbers, numeric_cells, unusable_columns, varies
from .frames import as_frame, by_position, find_column, has_index, missing_patterns
from .labels import (
    aligned,
    as_coordinate,
    distinct_labels,
    in_order,
    label_codes,
    over_labels,
    over_rows,
    plain,
    positions_of,
    prior_vector,
    require_classes,
    text_of,
)
from .layout import Layout, Rows
from .sketch import Overlap, RowSketch, hash_rows, hash_scores
from .splits import Split, SplitPlan, splits_of, stratified
