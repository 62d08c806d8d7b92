"""Losses, rules and decisions. This part knows predictions, never a density."""

from .assumptions import FARTHEST, Assumption, DecidedRows
from .bounds import exact_rate
from .calibration import Calibration, ModelRows, shares_within_label
from .decision import NO_ACTION, REASONS, REFERRALS, Decision, set_columns, taken_actions
from .description import CalibrationNeeds, Description, JudgedRows, PromiseCheck, Tone
from .label_sets import LabelSets
from .loss import LabelLosses, Loss, Terms, as_loss, factors_of, labels_named_in
from .min_error import MinError, checked_rule
from .min_risk import MinRisk
from .minimax import Minimax
from .minimax_game import MinimaxGame
from .neyman_pearson import NeymanPearson
from .reject import Reject
from .risk import conditional_risk, least_risky, of_action, rows_of
from .rule import (
    Rule,
    describe,
    distance_to_another_action,
    load_rule,
    losses_for,
    rule_checksum,
    rule_document,
    rule_from_document,
    what_if,
)
from .selection import RowTraits, SelectedLabels, Selection, letting_in, selection_in, selection_of, tell_of_unlabelled
from .thresholds import in_thresholds
