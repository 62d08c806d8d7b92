"""Class probabilities by Bayes' formula, and their spread over the posterior draws."""

from .prediction import Prediction
from .scores import _FEW_DRAWS, LabelShares
