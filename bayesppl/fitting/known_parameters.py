"""Fits whose parameters are given, not learned: PyMC distributions, or a network in a BIF file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Column, Layout, as_coordinate, in_order, plain, prior_vector
from ..densities import Density, Options, Posterior
from ..densities.declared.known import Known, KnownPosterior
from ..densities.networks import KnownNetwork, known_network, read_nodes
from ..errors import InputError
from ..storage import PathLike
from ..wording import listed
from .fit import Fit
from .record import FitRecord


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

    Returns
    -------
    Fit

    Raises
    ------
    InputError
        If a distribution is invalid, has a random parameter, or does not cover the features.

    Examples
    --------
    >>> import pymc as pm
    >>> fit = bp.known({"noise": pm.Normal.dist(0, 1), "signal": pm.Normal.dist(2, 1)}, ["x"])
    >>> fit.predict({"x": [1.0]}).proba.values.round(3)
    array([[0.5, 0.5]])
    """
    from ..densities.declared.known_distribution import known_parts

    if not isinstance(distributions, Mapping) or len(distributions) < 2:
        raise InputError("bp.known needs a distribution for each of at least two labels: {label: pm.Normal.dist(...)}.")
    names = (features,) if isinstance(features, str) else tuple(map(str, features))
    if len({*names, target}) <= len(names):
        raise InputError(f"The features and the target need different names, not {listed([*names, target])}.")
    given = {plain(label): parts for label, parts in distributions.items()}
    labels = in_order(given)
    by_label = [known_parts(label, given[label], names) for label in labels]
    kinds = [[part.rv.dtype.startswith("float") for part in parts for _ in part.names] for parts in by_label]
    if mixed := [name for name, *held in zip(names, *kinds, strict=True) if len(set(held)) > 1]:
        raise InputError(
            f"Column {listed(mixed)} is discrete under one label and continuous under another, and a probability "
            "cannot be compared with a density. Use one kind for all labels."
        )
    columns = tuple(Column(name, integer=not continuous) for name, continuous in zip(names, kinds[0], strict=True))
    layout = Layout(columns, str(target), labels, str(as_coordinate(labels).dtype))
    prior = np.full(len(labels), 1 / len(labels)) if class_prior is None else prior_vector(class_prior, labels)
    return _given(Known(given), KnownPosterior(layout, by_label), prior)


def read_bif(path: PathLike, target: str, *, class_prior: Any = None) -> Fit:
    """Read a network with known tables from a BIF file.

    Parameters
    ----------
    path : path
    target : str
        The node whose levels are the labels. Every other node is a feature; leave it missing where it is unobserved.
    class_prior : mapping, optional
        Replaces the target's marginal distribution in the network.

    Returns
    -------
    Fit
        It has one exact draw.

    Raises
    ------
    InputError
        If the file is no network, a table does not sum to 1, or the network is too dense to sum out.
    """
    network = known_network(read_nodes(Path(path).expanduser()), target)
    network.label_shares()  # A network too dense to sum out is refused now, not at first use.
    return _given(
        KnownNetwork(), network, None if class_prior is None else prior_vector(class_prior, network.layout.labels)
    )


def _given(density: Density, posterior: Posterior, fixed_prior: np.ndarray | None) -> Fit:
    no_rows = np.zeros(posterior.layout.n_labels, dtype=np.int64)
    return Fit(FitRecord(density, posterior, Options(draws=1, chains=1), no_rows, fixed_prior))
