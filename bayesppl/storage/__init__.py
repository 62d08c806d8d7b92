"""What saved files share: atomic writing, checksums, the names of stored fields, and format versions."""

from .atomic import PathLike, replacing
from .checksums import dataset_checksum, json_checksum, sealed, unsealed
from .formats import FIT_FORMAT, RULE_FORMAT, Flattened, Saved, State, from_state, import_submodules, state_of
