"""Bayesian decisions: class densities in PyMC, posterior-predictive probabilities, and five decision rules."""

import lazy_loader as _lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that `bayesppl --help` starts at once.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
