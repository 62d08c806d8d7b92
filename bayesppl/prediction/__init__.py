"""Class probabilities by Bayes' formula, and their spread over the posterior draws."""

from .prediction import Prediction, scores_of
from .scores import BARE_PROBABILITIES, JOINED, LIKELIHOODS, FarRows, KnownSubjects, LabelledSample, LabelShares, Scores
from .subjects import Subjects
