"""What saved files share: atomic writing, checksums, the names of stored fields, and format versions."""

from .archives import archived, is_policy_file, policy_parts
from .atomic import PathLike, replacing
from .checksums import dataset_checksum, json_checksum, sealed, unsealed
from .formats import (
    FIT_FORMAT,
    POLICY_FORMAT,
    RULE_FORMAT,
    Flattened,
    Saved,
    State,
    from_state,
    import_submodules,
    state_of,
)
