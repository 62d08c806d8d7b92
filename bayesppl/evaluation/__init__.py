"""What labelled rows say: evaluation, cross-validation, comparison and the bootstrap."""

from .cross_validation import MOST_KEPT_FITS, cross_validate
from .evaluation import Evaluation, evaluate, evaluated, outcome_of, overall_reliability
from .outcome import Fold, Outcome
from .per_subject import JoinedSubjects, grouped_by
from .policy_change import PolicyChange
from .predictive_value import diagnostic_rates, label_shares
from .sensitivity import PARAMETER_PRIORS, Sensitivity, under_prior_power
