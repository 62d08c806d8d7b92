"""What saved files share: atomic writing, the names of stored fields, and format versions."""

from .atomic import PathLike, replacing
from .state import Flattened
