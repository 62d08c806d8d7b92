"""Class-conditional densities: a small contract, its optional capabilities, and a package for each kind of family."""

from .base import Density, Options, Posterior, Statistics, SummarisedDensity
from .families import FAMILIES, density_state, family, restored_density, supplying
