"""A row's integral as a product of smaller ones, without the unknowns that none of its present cells depend on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from ...data import Layout, alike_rows
from ...errors import MissingCellError
from ...numerics import blocks
from ...wording import listed
from .cell_rules import CellState
from .latent_graph import Coordinate, LatentGraph, Term
from .quadrature import CONTINUOUS, INTEGERS, MOST_DIMENSIONS
from .row_graph import Point

#: The limits on what is summed out of one integral, each value of which is a pass over the draws.
_MOST_COMBINATIONS = 10_000
_MOST_COUNTS = 2
#: The random points at which each coordinate is moved, to see which terms follow it.
_PROBES = 16
#: A budget of memory: the numbers in one such trial.
_TRIAL_NUMBERS = 2_000_000


class TooManyUnknownsError(MissingCellError):
    """An integral beyond the limits."""


@dataclass(frozen=True)
class Part:
    """Some terms, and the coordinates over which their sum is integrated. Both are positions in a `LatentGraph`."""

    coordinates: tuple[int, ...]
    terms: tuple[int, ...]


def factorised(
    graph: LatentGraph, points: Sequence[Point], y: np.ndarray, values: np.ndarray, state: np.ndarray
) -> Iterator[tuple[np.ndarray, list[Part]]]:
    """Sets of rows, and the parts of each one's integral. The rows share the `state` of their cells."""
    owners = np.zeros((len(graph.terms), len(graph.coordinates)), dtype=bool)
    for at, term in enumerate(graph.terms):
        owners[at, list(term.coordinates)] = True
    unknown = np.array([one.cell is None or state[one.cell] == CellState.OPEN for one in graph.coordinates], bool)
    owners &= unknown
    possible = _possible_dependence(graph, unknown) | owners
    evidence = np.array([(state[list(term.cells)] == CellState.PRESENT).any() for term in graph.terms])
    # The graph shows which variables a term reads, but not which of their entries, as in `effect[y, site]`.
    in_vector = np.array([_has_siblings(one, graph.coordinates) for one in graph.coordinates], bool)
    in_block = np.array([_has_siblings(term, graph.terms) for term in graph.terms])
    doubtful = possible & ~owners & (in_vector | in_block[:, None])
    if not doubtful.any():
        yield np.arange(len(y)), _parts(possible, owners, evidence)
        return
    moved = np.flatnonzero(doubtful.any(axis=0))
    size = _TRIAL_NUMBERS // (_PROBES * (len(moved) + 1) * (sum(owners.shape) + values.shape[1]))
    follows = np.concatenate(
        [_follows(graph, points, y[rows], values[rows], state, moved) for rows in blocks(len(y), size)]
    )
    for rows in alike_rows(follows):
        depends = possible.copy()
        depends[:, moved] &= follows[rows[0]] | ~doubtful[:, moved]
        yield rows, _parts(depends, owners, evidence)


def _has_siblings[T: (Coordinate, Term)](one: T, among: Sequence[T]) -> bool:
    return any(other.name == one.name and other is not one for other in among)


def _possible_dependence(graph: LatentGraph, unknown: np.ndarray) -> np.ndarray:
    """Whether each term is computed from each unknown coordinate, directly or through other unknowns."""

    def reads(parents: frozenset[str | int]) -> np.ndarray:
        return np.array([one.key in parents for one in graph.coordinates], dtype=bool) & unknown

    behind = np.eye(len(unknown), dtype=bool)
    for at, coordinate in enumerate(graph.coordinates):  # Parents come first.
        behind[at] |= behind[reads(coordinate.parents)].any(axis=0)
    return np.array([behind[reads(term.parents)].any(axis=0) for term in graph.terms])


def _follows(
    graph: LatentGraph, points: Sequence[Point], y: np.ndarray, values: np.ndarray, state: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """Whether each (row, term) changes with each of the `moved` coordinates."""
    rng, supports = np.random.default_rng(0), np.array([one.support for one in graph.coordinates])
    start, other = rng.normal(0, 1.5, (2, _PROBES, len(supports)))
    counts = supports == INTEGERS
    start[:, counts] = np.round(start[:, counts])
    other[:, counts] = start[:, counts] + 1
    levels = supports[finite := supports > 0]
    start[:, finite] = rng.integers(levels, size=(_PROBES, len(levels)))
    other[:, finite] = (start[:, finite] + rng.integers(1, np.maximum(levels, 2), (_PROBES, len(levels)))) % levels
    u = np.repeat(start[:, None], len(moved) + 1, axis=1)
    u[:, np.arange(len(moved)) + 1, moved] = other[:, moved]
    trials = []
    for point, own in zip(points, np.array_split(u, len(points)), strict=True):
        flat = own.reshape(-1, len(supports))
        found = graph.evaluate(
            point, y.repeat(len(flat)), values.repeat(len(flat), axis=0), np.tile(flat, (len(y), 1)), state
        )[0]
        trials.append(np.hstack(list(found.values())).reshape(len(y), *own.shape[:2], -1))
    terms = np.concatenate(trials, axis=1)
    before, after = terms[:, :, :1], terms[:, :, 1:]
    changed = ~np.isclose(after, before, rtol=1e-13, atol=0, equal_nan=True)
    # A term that is mostly outside its support shows too little to rule anything out.
    return (changed.any(axis=1) | (np.isfinite(before).mean(axis=1) < 0.5)).transpose(0, 2, 1)


def _parts(depends: np.ndarray, owners: np.ndarray, evidence: np.ndarray) -> list[Part]:
    counted = evidence
    while ((wider := counted | owners[:, depends[counted].any(axis=0)].any(axis=1)) != counted).any():
        counted = wider
    depends = depends & counted[:, None]
    parts = [Part((), tuple(np.flatnonzero(counted & ~depends.any(axis=1)).tolist()))]
    if depends.any():
        component = connected_components(depends.T @ depends, directed=False)[1]
        for one in np.unique(component[depends.any(axis=0)]):
            terms = depends[:, component == one].any(axis=1)
            parts.append(Part(*(tuple(np.flatnonzero(chosen).tolist()) for chosen in (component == one, terms))))
    return [part for part in parts if part.terms]


def require_within_limits(coordinates: Sequence[Coordinate], layout: Layout) -> None:
    supports = [one.support for one in coordinates]
    names = listed(dict.fromkeys(one.name if one.cell is None else layout.names[one.cell] for one in coordinates))
    if (dimensions := supports.count(CONTINUOUS)) > MOST_DIMENSIONS:
        raise TooManyUnknownsError(
            f"Integrating out {names} takes {dimensions} continuous dimensions at once, over the limit of "
            f"{MOST_DIMENSIONS}. Fill in missing cells, use fewer latent variables, or fold normal ones into the "
            'distribution:\n    pm.MvNormal("v", mu[y], cov=loadings @ loadings.T + noise, observed=x[columns])'
        )
    if math.prod(size for size in supports if size > 0) > _MOST_COMBINATIONS or supports.count(INTEGERS) > _MOST_COUNTS:
        raise TooManyUnknownsError(
            f"Summing out {names} needs over {_MOST_COMBINATIONS:,} combinations. Fill some cells in, or use fewer "
            "discrete latent variables."
        )
