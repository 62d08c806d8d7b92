"""Scoring rows that have unknowns: under each draw of θ, each part of a row's density is integrated over them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from scipy.cluster.hierarchy import DisjointSet

from ...data import alike_rows
from ...internals.compiled import CompiledGraph, call_graph
from ...notices import ApproximationWarning, Notice
from ...numerics import blocks, core_count, kernel, map_blocks
from .cell_rules import CellState
from .declaration import Declaration
from .factorising import Part, factorised, require_within_limits
from .latent_graph import Coordinate, LatentGraph
from .normal_integrals import QuadraticRows, normal_integrals, stencil
from .quadrature import ACCURACY, CONTINUOUS, Effort, Integrand, LogIntegral, integrate, integrated_but_for
from .row_graph import BUILDING, Point, substitute
from .scorer import BLOCK_ROWS, as_doubles, with_quick_functions

#: The (draw, row) integrals in one thread's task.
_BLOCK_PROBLEMS = 8192
#: The rows of a subject that are evaluated at once, at every node of its rule.
_SUBJECT_ROWS = 16
#: A subject with more effects, as among many raters, is first split into clusters that share none.
_MOST_NORMAL_EFFECTS = 24
#: The disagreement with the survey, in nats, that sends a row to the dense rules. Past three dimensions the survey is
#: itself a sample, and shows only a gross error.
_SUSPICIOUS, _GROSSLY_SUSPICIOUS = ACCURACY / 2, 0.1
#: A small rule that is this close to the survey on every pilot draw shows that the integrand is nearly normal.
_VOUCHING = ACCURACY / 20


@dataclass(frozen=True)
class RoughIntegrals(Notice):
    count: int
    worst: float
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"Integrating out the unknowns of {self.count:,} rows or subjects left an error of up to {self.worst:.2g} "
            f"nats, over the {ACCURACY} that is aimed for, so their probabilities are rough. This comes of a density "
            "with jumps or many peaks in its latent variables. Use smoother distributions, or fewer latent variables."
        )


@dataclass(frozen=True, eq=False)
class _Piece:
    """One part of the density of some rows, which are in the same state."""

    graph: LatentGraph
    state: np.ndarray
    part: Part
    #: Positions in the table.
    rows: np.ndarray

    @property
    def coordinates(self) -> list[Coordinate]:
        return [self.graph.coordinates[at] for at in self.part.coordinates]

    @property
    def is_quadratic(self) -> bool:
        names = {self.graph.terms[at].name for at in self.part.terms}
        continuous = all(one.support == CONTINUOUS for one in self.coordinates)
        return not self.coordinates or (continuous and names <= self.graph.quadratic)

    def weights(self, shares: Mapping[int, float]) -> np.ndarray:
        """Over (1, term of the graph). The prior of a coordinate in `shares` counts by that share."""
        weights = np.zeros((1, len(self.graph.terms)))
        for at in self.part.terms:
            weights[0, at] = min([shares.get(one, 1.0) for one in self.graph.terms[at].coordinates], default=1.0)
        return weights


#: A coordinate of one new group: the column, the group's code, the effect and the place in it.
type _Effect = tuple[int, float, str, int]
#: From draws, units and the effort to the integrand of each (draw, unit), in that order.
type _Problem = Callable[[np.ndarray, np.ndarray, Effort], Integrand]


class Integrator:
    def __init__(self, declaration: Declaration, theta: np.ndarray, pilots: dict[int, Point]) -> None:
        """`pilots` are a few fixed draws, on which the cheap rules are checked against dense ones."""
        self._declaration, self._theta, self._pilots = declaration, theta, pilots
        self._functions: dict[LatentGraph, CompiledGraph] = {}

    def log_density(
        self, cells: np.ndarray, states: np.ndarray, draws: np.ndarray, label: int, *, checked: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each (draw, row) log density and its estimated error. `cells` hold stand-ins where they are not present.

        Unless `checked`, it is a quick approximation with no estimate of its error.
        """
        scores, errors = np.zeros((2, len(draws), len(cells)))
        for piece in self._pieces(cells, states, label):
            rows = piece.rows
            if piece.is_quadratic:
                quadratic = self._quadratic_rows(piece, cells, label, np.arange(len(rows)), {})
                value = normal_integrals([quadratic], len(rows), self._theta[draws])
                exact = ~np.isnan(value).any(axis=0)
                scores[:, rows[exact]] += value[:, exact]
                if not len(rows := rows[~exact]):
                    continue

            def problem(draws: np.ndarray, rows: np.ndarray, _: Effort, piece: _Piece = piece) -> Integrand:
                return self._integrand(replace(piece, rows=rows), cells, draws, label)

            value, error = self._integrated(problem, piece.coordinates, piece.coordinates, draws, rows, checked)
            scores[:, rows] += value
            errors[:, rows] += error
        return scores, errors

    def joined(
        self,
        cells: np.ndarray,
        states: np.ndarray,
        codes: np.ndarray,
        subjects: np.ndarray,
        draws: np.ndarray,
        label: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each (draw, subject) log density and its error. Within a subject, equal `codes` name one new group."""
        pieces = list(self._pieces(cells, states, label))
        scores = self._normal_subjects(pieces, cells, codes, subjects, draws, label)
        errors = np.zeros(scores.shape)
        for subject in np.flatnonzero(np.isnan(scores).any(axis=0)):
            singles = [
                replace(piece, rows=row)
                for piece in pieces
                for row in piece.rows[subjects[piece.rows] == subject, None]
            ]
            scores[:, subject], errors[:, subject] = self._subject(singles, cells, codes, draws, label)
        return scores, errors

    def _normal_subjects(
        self,
        pieces: list[_Piece],
        cells: np.ndarray,
        codes: np.ndarray,
        subjects: np.ndarray,
        draws: np.ndarray,
        label: int,
    ) -> np.ndarray:
        """The (draw, subject) log densities that have a closed form, and NaN for the others."""
        effects: list[dict[Hashable, int]] = [{} for _ in range(subjects.max() + 1)]

        def place(row: int, coordinate: Coordinate) -> int:
            own = effects[subjects[row]]
            return own.setdefault(_effect(coordinate, codes[row]) or (row, coordinate), len(own))

        places = [
            {
                at: np.array([place(row, one) for row in piece.rows])
                for at, one in zip(piece.part.coordinates, piece.coordinates, strict=True)
                if one.group is not None
            }
            for piece in pieces
        ]
        closed = np.array([len(own) <= _MOST_NORMAL_EFFECTS for own in effects])
        for piece in pieces:
            closed[subjects[piece.rows]] &= piece.is_quadratic
        parts = []
        for piece, own in zip(pieces, places, strict=True):
            if (chosen := closed[subjects[piece.rows]]).any():
                rows, shared = piece.rows[chosen], {at: found[chosen] for at, found in own.items()}
                parts.append(self._quadratic_rows(replace(piece, rows=rows), cells, label, subjects[rows], shared))
        found = normal_integrals(parts, len(closed), self._theta[draws]) if parts else np.zeros((len(draws), 1))
        return np.where(closed, found, np.nan)

    def _quadratic_rows(
        self, piece: _Piece, cells: np.ndarray, label: int, subjects: np.ndarray, shared: dict[int, np.ndarray]
    ) -> QuadraticRows:
        """`shared` has the coordinates that are effects, with each row's place for them among its subject's."""
        own = [at for at in piece.part.coordinates if at not in shared]
        nodes = stencil(len(piece.part.coordinates))
        u = np.zeros((len(nodes) * len(piece.rows), len(piece.graph.coordinates)))
        u[:, [*own, *shared]] = nodes.repeat(len(piece.rows), axis=0)
        table = np.tile(cells[piece.rows], (len(nodes), 1))
        weights = piece.weights(dict.fromkeys(shared, 0.0))
        call = self._compiled(piece.graph).given(table, u, np.array([label]), piece.state[None], weights)
        places = np.array(list(shared.values()), np.int64).reshape(len(shared), len(piece.rows))
        return QuadraticRows(call, len(own), subjects, places)

    def _subject(
        self, singles: list[_Piece], cells: np.ndarray, codes: np.ndarray, draws: np.ndarray, label: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """By quadrature, from pieces of one row each."""
        effects = [[_effect(one, codes[piece.rows[0]]) for one in piece.coordinates] for piece in singles]
        uses = Counter(effect for own in effects for effect in own if effect is not None)
        shared = [{at: one for at, one in enumerate(own) if one is not None and uses[one] > 1} for own in effects]
        linked = DisjointSet(effect for effect, count in uses.items() if count > 1)
        for own in shared:
            for effect in own.values():
                linked.merge(effect, next(iter(own.values())))
        clusters = defaultdict(list)
        for piece, own in zip(singles, shared, strict=True):
            clusters[linked[next(iter(own.values()))] if own else None].append((piece, own))
        found = [self._cluster(members, uses, cells, draws, label) for members in clusters.values()]
        scores, errors = sum(found, np.zeros((2, len(draws), 1)))
        return scores[:, 0], errors[:, 0]

    def _cluster(
        self,
        members: list[tuple[_Piece, dict[int, _Effect]]],
        uses: Counter[_Effect],
        cells: np.ndarray,
        draws: np.ndarray,
        label: int,
    ) -> np.ndarray:
        """∫ p(shared effects) Π_rows ∫ p(row, its own unknowns | those effects)."""
        outer = {effect: piece.coordinates[at] for piece, own in members for at, effect in own.items()}
        alike = defaultdict(list)
        for piece, own in members:
            alike[piece.graph, piece.state.tobytes(), piece.part, tuple(own.items())].append((piece, own))
        batches = [
            (replace(same[0][0], rows=np.concatenate([piece.rows for piece, _ in same[some]])), same[0][1])
            for same in alike.values()
            for some in blocks(len(same), _SUBJECT_ROWS)
        ]
        inner = [[one for at, one in enumerate(piece.coordinates) if at not in own] for piece, own in batches]
        every = [*outer.values(), *max(inner, key=len)]
        require_within_limits(every, self._declaration.rows.layout)

        def problem(draws: np.ndarray, _: np.ndarray, effort: Effort) -> Integrand:
            factors = []
            for piece, own in batches:
                # A shared effect's prior is split evenly among the rows that use it.
                shares = {piece.part.coordinates[at]: 1 / uses[effect] for at, effect in own.items()}
                whole = self._integrand(piece, cells, draws, label, shares)
                f = integrated_but_for(list(own), whole, [one.support for one in piece.coordinates], effort)
                factors.append((f, [list(outer).index(effect) for effect in own.values()], len(piece.rows)))

            def product(problems: np.ndarray, points: np.ndarray) -> LogIntegral:
                value, error = np.zeros((2, *points.shape[:2]))
                for f, places, n_rows in factors:
                    each = (problems[:, None] * n_rows + np.arange(n_rows)).ravel()
                    found = f(each, points[..., places].repeat(n_rows, axis=0))
                    value += found.value.reshape(len(problems), n_rows, -1).sum(axis=1)
                    error += found.error.reshape(len(problems), n_rows, -1).sum(axis=1) if found.error.ndim else 0
                return LogIntegral(value, error)

            return product

        return self._integrated(problem, list(outer.values()), every, draws, np.zeros(1, np.int64), True)

    def _pieces(self, cells: np.ndarray, states: np.ndarray, label: int) -> Iterator[_Piece]:
        for rows in alike_rows(states):
            state = states[rows[0]]
            new = frozenset(np.flatnonzero(state == CellState.NEW).tolist())
            with BUILDING:
                graph = self._declaration.latent_graph(new, bool((state == CellState.OPEN).any()))
                y = np.full(len(rows), label)
                found = list(factorised(graph, list(self._pilots.values()), y, cells[rows], state))
            for some, parts in found:
                for part in parts:
                    piece = _Piece(graph, state, part, rows[some])
                    require_within_limits(piece.coordinates, self._declaration.rows.layout)
                    yield piece

    def _integrated(
        self,
        problem: _Problem,
        coordinates: Sequence[Coordinate],
        every: Sequence[Coordinate],
        draws: np.ndarray,
        units: np.ndarray,
        checked: bool,
    ) -> np.ndarray:
        """The log integrals and their errors, as (2, draw, unit). `every` adds the integrand's own unknowns."""
        supports = [one.support for one in coordinates]

        def run(draws: np.ndarray, units: np.ndarray, effort: Effort) -> np.ndarray:
            def task(some: slice) -> np.ndarray:
                problems = np.arange((some.stop - some.start) * len(units))
                found = integrate(problem(draws[some], units, effort), problems, supports, effort)
                return np.reshape(found, (2, -1, len(units)))

            size = min(_BLOCK_PROBLEMS // len(units), max(-(-len(draws) // core_count()), 256))
            return np.concatenate(map_blocks(task, len(draws), size), axis=1)

        if not checked:
            return run(draws, units, Effort.ROUGH)
        efforts = np.full(len(units), Effort.QUICK)
        if dimensions := sum(one.support == CONTINUOUS for one in every):
            pilots = np.array(list(self._pilots))
            survey = run(pilots, units, Effort.SURVEY)[0]
            with np.errstate(invalid="ignore"):
                smooth = (np.abs(run(pilots, units, Effort.ROUGH)[0] - survey) < _VOUCHING).all(axis=0)
                efforts[smooth] = Effort.TRUSTING
                if len(others := np.flatnonzero(~smooth)):
                    # Small rules that sit on one peak can agree with each other, and yet miss a second one.
                    gaps = np.abs(run(pilots, units[others], Effort.QUICK)[0] - survey[:, others])
                    suspicious = (gaps > (_SUSPICIOUS if dimensions <= 3 else _GROSSLY_SUSPICIOUS)).any(axis=0)
                    efforts[others[suspicious]] = Effort.THOROUGH
        found = np.empty((2, len(draws), len(units)))
        for effort in set(efforts):
            found[:, :, efforts == effort] = run(draws, units[efforts == effort], effort)
        return found

    def _integrand(
        self, piece: _Piece, cells: np.ndarray, draws: np.ndarray, label: int, shares: dict[int, float] | None = None
    ) -> Integrand:
        """Its problems are each draw's rows."""
        graph, rows = piece.graph, piece.rows
        compiled, weights = self._compiled(graph), piece.weights(shares or {})
        places = np.array(piece.part.coordinates, np.int64)

        def evaluate(problems: np.ndarray, points: np.ndarray) -> LogIntegral:
            scores = np.empty(points.shape[:2])
            draw, row = np.divmod(problems, len(rows))
            most = min(scores.size, BLOCK_ROWS + points.shape[1])
            table, u = np.empty((most, cells.shape[1])), np.zeros((most, len(graph.coordinates)))
            call = compiled.given(table, u, np.array([label]), piece.state[None], weights)
            points = np.ascontiguousarray(points)
            _over_points(call.directory, table, u, self._theta, cells, draws[draw], rows[row], points, places, scores)
            return LogIntegral(scores)

        return evaluate

    def _compiled(self, graph: LatentGraph) -> CompiledGraph:
        with BUILDING:
            if graph not in self._functions:
                self._functions[graph] = _compile(graph)
        return self._functions[graph]


def _effect(coordinate: Coordinate, codes: np.ndarray) -> _Effect | None:
    """None if it is the row's own, as the effect of a group without a name is."""
    if coordinate.group is None or np.isnan(code := codes[coordinate.group]):
        return None
    return coordinate.group, float(code), coordinate.name, coordinate.place


def _compile(graph: LatentGraph) -> CompiledGraph:
    """Its inputs are the cells, the coordinates, a label of length 1, the cells' state and the terms' weights."""
    parameters, replacements = as_doubles(graph.parameters)
    label, weights = pt.tensor(dtype="int64", shape=(1,)), pt.tensor(shape=(1, len(graph.terms)))
    replacements[graph.y] = label if graph.y.type.shape == (1,) else pt.broadcast_to(label, (graph.table.shape[0],))
    total = substitute(graph.weighted(weights), replacements)
    return CompiledGraph(parameters, [graph.table, graph.u, label, graph.state, weights], total, with_quick_functions)


@kernel
def _over_points(
    directory: np.ndarray,
    table: np.ndarray,
    u: np.ndarray,
    theta: np.ndarray,
    cells: np.ndarray,
    draws: np.ndarray,
    rows: np.ndarray,
    points: np.ndarray,
    places: np.ndarray,
    scores: np.ndarray,
) -> None:
    """`table` and `u` are the graph's first two inputs, of which each call fills and uses the first rows."""
    start, n_nodes = 0, points.shape[1]
    while start < len(draws):
        # One call takes the points of as many problems as share a draw and fit in the cache.
        stop = start + 1
        while stop < len(draws) and draws[stop] == draws[start] and (stop - start) * n_nodes < BLOCK_ROWS:
            stop += 1
        for problem in range(start, stop):
            for node in range(n_nodes):
                at = (problem - start) * n_nodes + node
                for column in range(cells.shape[1]):
                    table[at, column] = cells[rows[problem], column]
                for axis in range(len(places)):
                    u[at, places[axis]] = points[problem, node, axis]
        directory[1, 1] = directory[2, 1] = (stop - start) * n_nodes
        call_graph(directory, theta[draws[start]], scores[start:stop])
        start = stop
