"""Class probabilities by Bayes' formula, and their spread over the posterior draws."""

from .draw_weights import DrawSums, add_figure, normalise_draws, variance_of_share, weigh_draws, weigh_rows
from .prediction import Prediction, acted_on, as_it_came, probability_columns, scores_of
from .scores import (
    BARE_PROBABILITIES,
    JOINED,
    LIKELIHOODS,
    WITHOUT,
    FarRows,
    KnownSubjects,
    LabelledSample,
    LabelShares,
    Scores,
)
from .spread import DrawBlock, DrawScorer, marginal_draws_will_do
from .subjects import Subjects, SubjectTable
