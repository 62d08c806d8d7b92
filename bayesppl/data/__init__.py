"""From frames to typed rows: columns, labels, groups, weights and splits."""

from .absence import informative_gaps
from .checks import MANY_COPIES, doubts_about, kept_rows, settled, without_copies
from .columns import (
    FEW_NUMBERS,
    ROUNDING,
    Column,
    UnknownLevels,
    are_gaps,
    are_numbers,
    negligible_step,
    numeric_cells,
    real_steps,
    varies,
)
from .copies import copies_within, copy_sets, count_copies, originals
from .dates import YEAR_FIRST, DateOrder, days_of, moments_of, require_one_clock
from .design import Design, SharedTime, crowding_of, cut_in_time, frequencies_of, subject_and_label, subject_codes
from .doubts import Copies, Doubt, LeftOutCounter, SavedDoubt
from .feed import FEWEST_FEED_ROWS, Feed, Ranges
from .frames import (
    TEXT,
    alike_rows,
    as_frame,
    by_position,
    column_or_index,
    exact_integers,
    find_column,
    has_index,
    missing_patterns,
    unmasked,
)
from .labels import (
    aligned,
    as_coordinate,
    distinct_labels,
    hash_values,
    in_order,
    is_prior_by_row,
    label_codes,
    label_positions,
    ordered_labels,
    over_labels,
    over_rows,
    plain,
    positions_of,
    prior_vector,
    require_classes,
    scale_of,
    text_of,
)
from .layout import Layout, Rows
from .leaks import leaking_columns
from .lookalikes import measures_subjects
from .mislabelling import Mislabelling
from .neighbours import likely_time, move_together, with_correlation_across_subjects
from .panels import by_first_visit, crossed_interval, crossed_variance, has_one_label_each, with_shared_time
from .recording import NO_LABEL, Recording
from .rounding import FEWEST_TO_SHARE, leading_place, rounded_outwards
from .sample import as_if_drawn_at_random, bounded_sample, label_capped, sample_size
from .screening import Unusable, is_date, unusable_columns
from .sentinels import NewSentinel, Sentinel, new_sentinels, sentinels_in, with_codes
from .sketch import Overlap, RowSketch, hash_rows, hash_scores
from .sparse import sparse_cells
from .splits import (
    Split,
    SplitPlan,
    calibration_parts,
    inner_folds,
    separate_rows,
    separated,
    splits_of,
    stratified,
    with_pieces_joined,
)
from .subjects import (
    correlation_of_scores,
    independent_label_counts,
    intraclass_correlation,
    share_of_known_subjects,
    with_correlation,
)
from .table import RowOptions, TableReading, UnlabelledRows, UserTable, options_repeating
from .unnamed_subjects import (
    LikelySubjects,
    MeasuredSubjects,
    ModelledSubjects,
    allowed_for_by_time,
    likely_subject,
    likely_subjects,
    other_names,
    subject_identifier,
    surely_subject,
)
