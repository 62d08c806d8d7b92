"""`@density` and `known`: densities written in PyMC, and the only code that rewrites graphs."""

from .family import Declared
from .known import Known
