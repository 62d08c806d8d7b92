"""Fits: training, diagnostics and the saved file."""

from .correcting import say_if_contradicted
from .correction import Corrected, corrected_scores, learned_correction, recalibrated_given_recorded
from .criticism import checked
from .diagnostics import (
    LEAST_ESS,
    MOST_R_HAT,
    Diagnostics,
    SamplingProblems,
    has_sampler_checks,
    sampler_figures,
    verdict_of,
)
from .fit import Fit, learned_fit, record_of
from .imperfect_labels import UnlabelledUsed, recorded_codes
from .later_tables import later_table, require_design, with_new_codes_missing, with_training_design
from .loading import given_densities, load
from .record import FitRecord, independent_training_rows, train, training_overlap
from .saved_file import fit_bytes, read_fit
from .scoring import ScoredRows, affordable_draws, log_density_draws, scored, scored_frame, weights_of_evidence
from .selected_labels import selection_in_table
from .sparse import extend_by_sparse
from .table import LabelledTable, UnseenLabels
from .table_arguments import AllBut, TableArguments
from .training import checked_options, train_on_table
