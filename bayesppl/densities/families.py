"""The list of families, by the name that the command line and saved files use."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..errors import InputError, require_choice
from .base import Density

#: name → module and class. A family is imported on first use, so that the exact ones never load PyMC.
FAMILIES = {
    "auto": "ensemble.Auto",
    "gaussian": "gaussian.Gaussian",
    "naive-bayes": "naive_bayes.NaiveBayes",
    "student-t": "mixtures.StudentT",
    "mixture": "mixtures.Mixture",
    "spode": "networks.SPODE",
    "tan": "networks.TAN",
    "aode": "networks.AODE",
    "bayes-net": "networks.BayesNet",
    "parzen": "nonparametric.Parzen",
    "knn": "nonparametric.KNN",
}
#: Densities that appear in saved files but cannot be built from a name alone.
_OTHERS = {
    "stack": "ensemble.Stack",
    "known": "declared.Known",
    "known-network": "networks.KnownNetwork",
}

_supplied: ContextVar[list[Density]] = ContextVar("supplied")


def family(name: str) -> type[Density]:
    if name not in _OTHERS:
        require_choice("The family", name, list(FAMILIES))
    module, _, cls = (FAMILIES | _OTHERS)[name].rpartition(".")
    return getattr(importlib.import_module(f".{module}", __package__), cls)


def density_state(density: Density) -> dict[str, Any]:
    return {"family": density.name, "settings": density._settings()}


def restored_density(saved: dict[str, Any]) -> Density:
    if saved["family"] != "declared":
        return family(saved["family"])._from_settings(saved["settings"])
    if not _supplied.get([]):
        function = saved["settings"]["function"]
        raise InputError(
            f"This fit uses the declared density {function!r}, and a saved file holds no code. Pass it again: "
            f"bp.load(path, density={function}), or --model FILE.py:{function} on the command line."
        )
    return _supplied.get().pop(0)


@contextmanager
def supplying(declared: tuple[Density, ...]) -> Iterator[None]:
    """Within this block, `from_json` takes the user's own functions from `declared`, in order."""
    token = _supplied.set(list(declared))
    try:
        yield
    finally:
        _supplied.reset(token)
