"""`StudentT` and `Mixture`: each label is one or more elliptical components, sampled with NUTS."""

from .families import Mixture, StudentT
