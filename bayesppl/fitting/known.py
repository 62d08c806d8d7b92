"""A fit from distributions with known parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.columns import Column
from ..data.labels import as_coordinate, in_order, plain, prior_vector
from ..data.layout import Layout
from ..densities.contract import Options
from ..densities.known import Known, KnownPosterior
from ..engine.known_distribution import KnownDistribution
from ..errors import InputError, listed
from .record import Record
from .result import Fit


def known(
    distributions: Mapping[Any, Any], features: str | Sequence[str], *, class_prior: Any = None, target: str = "label"
) -> Fit:
    """A fit whose class densities are given, not learned. It has one exact draw.

    Parameters
    ----------
    distributions : mapping
        For each label, a PyMC distribution of one row, such as `pm.MvNormal.dist(...)`, or a list of independent
        distributions that cover the features in order.
    features : list of str
    class_prior : mapping, optional
        Equal shares by default.
    target : str
        The name of the label column in simulated and judged rows.

    Examples
    --------
    >>> import pymc as pm
    >>> fit = bp.known({"noise": pm.Normal.dist(0, 1), "signal": pm.Normal.dist(2, 1)}, ["x"])
    >>> fit.predict({"x": [1.0]}).proba.values.round(3)
    array([[0.5, 0.5]])
    """
    if not isinstance(distributions, Mapping) or len(distributions) < 2:
        raise InputError("bp.known needs a distribution for each of at least two labels: {label: pm.Normal.dist(...)}.")
    names = (features,) if isinstance(features, str) else tuple(map(str, features))
    if len({*names, target}) <= len(names):
        raise InputError(f"The features and the target need different names, not {listed([*names, target])}.")
    given = {plain(label): parts for label, parts in distributions.items()}
    labels = in_order(given)
    by_label = [_parts(label, given[label], names) for label in labels]
    kinds = [[part.rv.dtype.startswith("float") for part in parts for _ in part.names] for parts in by_label]
    if mixed := [name for name, *held in zip(names, *kinds, strict=True) if len(set(held)) > 1]:
        raise InputError(
            f"Column {listed(mixed)} is discrete under one label and continuous under another, and a probability "
            "cannot be compared with a density. Use one kind for all labels."
        )
    columns = tuple(Column(name, integer=not continuous) for name, continuous in zip(names, kinds[0], strict=True))
    layout = Layout(columns, str(target), labels, str(as_coordinate(labels).dtype))
    prior = np.full(len(labels), 1 / len(labels)) if class_prior is None else prior_vector(class_prior, labels)
    options = Options(draws=1, chains=1)
    return Fit(Record(Known(), KnownPosterior(layout, by_label), options, np.zeros(len(labels), dtype=int), prior))


def _parts(label: Any, given: Any, names: tuple[str, ...]) -> list[KnownDistribution]:
    rvs = list(given) if isinstance(given, list | tuple) else [given]
    ends = np.cumsum([0, *map(KnownDistribution.width, rvs)])
    if ends[-1] != len(names):
        raise InputError(
            f"The distribution of {label!r} describes {ends[-1]} columns, but there are {len(names)} features: "
            f"{listed(names)}. Give its parameters one entry per feature, or pass shape={len(names)}."
        )
    parts = [KnownDistribution(rv, names[start:end]) for rv, start, end in zip(rvs, ends, ends[1:], strict=False)]
    for part in parts:
        part.check()
    return parts
