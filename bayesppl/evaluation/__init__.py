"""What labelled rows say: evaluation, cross-validation, comparison and the bootstrap."""

from .cross_validation import MOST_KEPT_FITS, cross_validate
from .evaluation import Evaluation, checked_rule, evaluate, overall_reliability
from .outcome import Outcome
