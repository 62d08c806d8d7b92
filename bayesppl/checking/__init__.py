"""Criticism of a density: what is wrong with it, what that costs in decisions, and how to mend it."""

from .check import ERROR_RATE, check_density
from .findings import Check, CheckFinding, worst_columns_of
from .replicates import REPLICATES
