"""`SPODE`, `TAN`, `AODE`, `BayesNet` and BIF files: bins, graphs, conditional tables and exact inference."""

from .bayes_net import BayesNet
from .bif import KnownNetwork, known_network
from .bif_syntax import read_nodes
from .families import AODE, SPODE, TAN
