"""Losses, rules and decisions. This part knows predictions, never a density."""

from .calibration import SimulatedRows
from .decision import NO_ACTION, REASONS, Decision, conditional_risk, least_risky, of_action, rows_of
from .loss import Loss, Terms, as_loss
from .min_error import MinError
from .min_risk import MinRisk
from .minimax import Minimax
from .minimax_search import MinimaxGame
from .neyman_pearson import NeymanPearson, _score
from .reject import Reject
from .rule import Rule
from .saved_rule import load_rule
