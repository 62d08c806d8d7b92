"""Fits: training, diagnostics and the saved file."""

from .diagnostics import LEAST_ESS, MOST_R_HAT, Diagnostics
from .fit import Fit, load
from .overlap import Overlap, training_overlap
from .record import FitRecord, train
from .scoring import affordable_draws, predict_encoded, thinned, weights_of_evidence
from .training import checked_options, labelled_frame, layout_of
