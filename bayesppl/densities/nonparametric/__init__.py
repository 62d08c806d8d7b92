"""`Parzen` and `KNN`: densities that consist of their training rows."""

from .knn import KNN
from .parzen import Parzen
