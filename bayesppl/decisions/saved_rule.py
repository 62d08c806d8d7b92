"""Opening a saved rule."""

import json
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage import PathLike
from .calibration import Calibration
from .loss import Loss
from .min_error import MinError
from .min_risk import MinRisk
from .minimax import Minimax
from .neyman_pearson import NeymanPearson
from .reject import Reject
from .rule import FORMAT_VERSION, Rule

_RULES: dict[str, type[Rule]] = {rule._name: rule for rule in (MinError, MinRisk, Reject, NeymanPearson, Minimax)}


def load_rule(path: PathLike) -> Rule:
    """Open a rule written by its `save`, calibration included."""
    try:
        saved = json.loads(Path(path).expanduser().read_bytes())
        if saved["bayesppl_rule_format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {saved['bayesppl_rule_format']}, and this bayesppl reads up to "
                f"{FORMAT_VERSION}. Upgrade bayesppl."
            )
        return _from_json(saved)
    except OSError as error:
        raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a whole saved rule: it is truncated, damaged or another kind of file ({error})."
        ) from None


def _from_json(saved: dict[str, Any]) -> Rule:
    readers: dict[str, Any] = {"loss": Loss._from_json, "rule": _from_json, "max_share": dict}
    arguments = {
        name: readers[name](value) if name in readers and value is not None else value
        for name, value in saved["arguments"].items()
    }
    calibration = saved["calibration"] and Calibration.from_json(saved["calibration"])
    return _RULES[saved["type"]](**arguments)._with(calibration)
