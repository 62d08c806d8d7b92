"""What labelled rows say: evaluation, cross-validation, comparison and the bootstrap."""

from .cross_validation import MOST_KEPT_FITS, cross_validate, outcome_by_folds
from .evaluation import (
    Evaluation,
    LabelsWithoutRows,
    outcome_of,
    overall_reliability,
    partly_labelled,
    policy_change_of,
    reweighted,
)
from .held_out import evaluate, judged
from .outcome import Fold, Outcome
from .partly_labelled import PartlyLabelled, between, decided_by, weighted_by
from .per_subject import JoinedSubjects, grouped_by
from .policy_change import PolicyChange
from .predictive_value import diagnostic_rates, gap_between, label_shares, ratio_between
from .selected import RangeEvaluation, ends_of, with_selection
from .sensitivity import PARAMETER_PRIORS, Sensitivity, under_prior_power
