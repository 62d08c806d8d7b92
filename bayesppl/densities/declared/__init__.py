"""`@density` and `known`: densities written in PyMC, and the only code that rewrites graphs."""

from .family import density
from .known import Known
