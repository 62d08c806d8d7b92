"""k-nearest-neighbour densities, from one neighbourhood that all labels share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from ...data import Rows, independent_label_counts
from ...errors import InputError, require_choice, require_count, require_memory
from ...numerics import kernel, log_of, sweep
from ...storage import State, from_state
from ..base import Density, Options, Posterior
from ..capabilities import ModelsLabel
from ..scaling import Scaling
from .bootstrap import Bootstrap, log_gamma_factors, relative_to_largest
from .memorised import MemorisedPosterior, restored_label_order, squared_distances
from .sample import StandardisedRows, entries_of, scaling_and_label_order

#: An incomplete row becomes this many points. A power of two, so that their weights add up exactly.
_COPIES = 8
#: The values of k that are tried. They are odd, so that two labels never tie.
_CANDIDATES = np.array([*range(1, 32, 2), 35, 41, 47, 55, 65, 75, 87, 101, 121, 145, 175, 211, 255, 321, 401, 501])
#: How far, as a share, rounding may have moved a sum of fractional weights.
_ROUNDED_SUM = 1e-11


@dataclass(frozen=True, kw_only=True)
class KNN(Density):
    """k-nearest-neighbour densities, on numeric columns: p(x | label) = its votes / (its rows × the ball's volume).

    The ball holds the k nearest rows of any label, so the probabilities are the shares of the vote and `MinError` is
    the majority. Rows tied at the edge share the last votes. Draws come from the Bayesian bootstrap, and the fit keeps
    the training rows. The estimate does not integrate to 1, so it cannot simulate.

    Parameters
    ----------
    k : int, optional
        By default it is chosen by the leave-one-out Brier score, and `fit.details["k"]` gives it. It counts rows: one
        of weight 3 has three votes. With groups a row has one vote on average, less in a large subject and more in a
        small one, and the choice leaves whole subjects out.
    scale : bool
        Measure Euclidean distance in each column's standard deviations. If False, it is in the data's units.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a column holds categories, or `k` exceeds the rows.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [0.0, 1.0, 1.5, 4.0, 5.0], "label": ["a", "a", "b", "b", "b"]})
    >>> bp.fit(bp.KNN(k=3), rows, "label").predict(pd.DataFrame({"x": [0.8]})).proba.values.round(3)
    array([[0.667, 0.333]])
    """

    k: int | None = None
    scale: bool = True

    name = "knn"
    _numeric_only = True

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, (True, False))
        if self.k is not None:
            require_count("k", self.k)

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        n_rows = rows.times_seen.sum()
        if self.k is not None and self.k > n_rows * (1 + _ROUNDED_SUM):
            raise InputError(f"k is {self.k:,}, but there are only {n_rows:,.15g} training rows. Lower k, or omit it.")
        entries = entries_of(rows)
        scaling, label_order = scaling_and_label_order(rows, entries, scale=self.scale)
        return KNNPosterior(entries, options, scaling, label_order, self.k)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        # Format 1 took copies for separate rows. Where they have missing cells, its probabilities depend on that.
        entries = entries_of(rows) if state.get("separated") or not rows.design.plain else rows
        scaling = from_state(Scaling, state["scaling"])
        label_order = restored_label_order(state, rows)
        return KNNPosterior(entries, options, scaling, label_order, state["k"], state["most_groups"])


class Neighbours:
    """Some rows of a sample as weighted points. An incomplete row's vote is spread over its missing cells' values."""

    def __init__(self, sample: StandardisedRows, at: np.ndarray) -> None:
        incomplete = np.isnan(sample.values[at]).any(axis=1)
        whole, partial, width = at[~incomplete], at[incomplete], sample.values.shape[1]
        require_memory(2 * _COPIES * len(partial) * width, "The incomplete rows", "Use fewer rows, or bp.Parzen.")
        copies = sample.spread_out(partial, _COPIES, np.random.default_rng(0)).reshape(_COPIES * len(partial), width)
        self.points = np.ascontiguousarray(np.concatenate([sample.values[whole], copies]).T)
        #: Each point's row in the sample.
        self.row = np.concatenate([whole, partial.repeat(_COPIES)])
        self.weight = np.concatenate([sample.weights[whole], sample.weights[partial].repeat(_COPIES) / _COPIES])
        #: The least weight that any 1, 2, 3, ... of the points hold.
        self._least_held = np.sort(self.weight).cumsum()
        self.slack = sample.slack

    def vote(
        self, queries: np.ndarray, ks: np.ndarray, party: np.ndarray, n_parties: int, ignored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Votes (query, k, party) and log volumes (query, k).

        `party` gives the label or group that each point votes for, and `ignored` is (query, point).
        """
        squares = squared_distances(queries, self.points, 1.0)
        if ignored is not None:
            squares[ignored] = np.inf
        enough = min(int(np.searchsorted(self._least_held, ks[-1])), len(self.row) - 1)
        bound = np.partition(squares, enough, axis=1)[:, enough].copy()
        observed = ~np.isnan(queries)
        slack = np.sqrt(np.where(observed, self.slack**2, 0.0).sum(axis=1))
        votes, radii = count_votes(squares, bound, self.weight, party, n_parties, ks.astype(float), slack)
        half = observed.sum(axis=1, keepdims=True) / 2
        return votes, half * (np.log(np.pi) + 2 * np.log(radii)) - gammaln(half + 1)


class KNNPosterior(MemorisedPosterior, ModelsLabel):
    def __init__(
        self,
        rows: Rows,
        options: Options,
        scaling: Scaling,
        label_order: np.ndarray,
        k: int | None,
        most_groups: int | None = None,
    ) -> None:
        super().__init__(rows, options, scaling, label_order, most_groups)
        # A missing cell ranges over its label's values, which include those of a row that is left out.
        self.tuned_on_labels = k is None or bool(np.isnan(rows.values[:, scaling.used]).any())
        self.k = self._best_k() if k is None else int(k)

    @cached_property
    def counts(self) -> np.ndarray:
        """All the votes of each label."""
        if self.rows.design.groups is None:
            return self.rows.times_seen * 1.0 if self.rows.design.correlation else self.rows.label_counts
        return np.bincount(self.sample.y, self.sample.weights, self.layout.n_labels)

    @cached_property
    def _votes_per_unit(self) -> int:
        """Those of a typical subject, or of a record with its copies."""
        if self.rows.design.units is None:
            return 1
        return max(1, round(np.median(np.bincount(self.sample.units, self.sample.weights))))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.sample, np.arange(len(self.rows)))

    @cached_property
    def _party(self) -> np.ndarray:
        return self.sample.y[self._neighbours.row]

    def _candidates(self) -> np.ndarray:
        """The values of k to try. They reach as many units as they would rows, within what a left-out unit leaves."""
        sample, ks = self.sample, _CANDIDATES * self._votes_per_unit
        if sample.grouped or self.rows.design.stretches is not None:  # Labels may vary within a unit.
            fine = _CANDIDATES * max(1, round(np.median(self.rows.design.seen(len(self.rows)))))
            ks = np.concatenate([fine, ks[ks > fine[-1]]])
        held = np.bincount(sample.units, sample.weights)
        most = held.sum() - held.max() if len(held) > 1 else held.sum()
        return ks[: max(1, np.searchsorted(ks, most * (1 + _ROUNDED_SUM), side="right"))]

    def _best_k(self) -> int:
        sample, n_labels, ks = self.sample, self.layout.n_labels, self._candidates()
        probes, weights = sample.probes(np.flatnonzero(~np.isnan(sample.values).all(axis=1)))
        units = sample.tuning_units()
        neighbours, party, neighbour_units = self._neighbours, self._party, units[self._neighbours.row]

        def brier(part: slice) -> np.ndarray:
            at = probes[part]
            votes, _ = neighbours.vote(sample.values[at], ks, party, n_labels, units[at, None] == neighbour_units)
            return np.square(votes / ks[:, None] - (sample.y[at, None, None] == np.arange(n_labels))).sum(axis=2)

        scores = weights @ sweep(brier, len(probes), ks.shape, len(party), progress=self.options.progress)
        # Among equals the largest, whose probabilities are the least extreme.
        return int(ks[scores <= scores.min() + 1e-9][-1]) if len(probes) else 1

    def _log_density(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        ignored, counts, n_labels = None, self.counts, self.layout.n_labels
        if left_out is not None:
            ignored = left_out[:, None] == self._neighbours.row
            counts = counts - (self.sample.y[left_out, None] == np.arange(n_labels))
        votes, log_volume = self._neighbours.vote(queries, np.array([self.k]), self._party, n_labels, ignored)
        return log_of(votes[:, 0] / np.where(counts > 0, counts, 1)) - log_volume

    @cached_property
    def _bootstraps(self) -> tuple[dict[int, tuple[Bootstrap, slice]], np.ndarray, int]:
        """Each label's bootstrap and its span among all groups; each point's group; and the number of groups."""
        members = {label: self.sample.members(label) for label in np.flatnonzero(self.counts).tolist()}
        bootstraps, groups, start = {}, [], 0
        for label, bootstrap in zip(members, self._bootstraps_of(members), strict=True):
            bootstraps[label] = bootstrap, slice(start, start + bootstrap.n_groups)
            groups.append(start + bootstrap.group_of_row)
            start += bootstrap.n_groups
        return bootstraps, np.concatenate(groups)[self._neighbours.row], start

    def _log_density_draws(self, queries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        bootstraps, group, n_groups = self._bootstraps
        votes, log_volume = self._neighbours.vote(queries, np.array([self.k]), group, n_groups)
        means = np.zeros((self.layout.n_labels, len(draws), len(queries)))
        for label, (bootstrap, span) in bootstraps.items():
            means[label] = bootstrap.weighted_means(votes[:, 0, span], draws)
        return (log_of(means) - log_volume[:, 0]).T

    @cached_property
    def _neighbours_by_label(self) -> list[Neighbours]:
        members = map(self.sample.members, range(self.layout.n_labels))
        return [Neighbours(self.sample, at) if len(at) else self._neighbours for at in members]

    def _conformity(self, queries: np.ndarray, label: int, left_out: np.ndarray | None) -> np.ndarray:
        """The label's density from its own neighbours: the shared ball often holds none of them."""
        neighbours, units = self._neighbours_by_label[label], self.sample.units
        n_units = round(self.counts[label] / self._votes_per_unit)
        k = np.array([min(self.k, self._votes_per_unit * (math.isqrt(n_units) or 1))])
        ignored = None if left_out is None else units[left_out, None] == units[neighbours.row]
        return -neighbours.vote(queries, k, np.zeros_like(neighbours.row), 1, ignored)[1][:, 0]

    def label_shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def label_share_draws(self) -> np.ndarray:
        return self._share_draws

    @cached_property
    def _share_draws(self) -> np.ndarray:
        """The bootstrap's own, without the Dirichlet(1) prior, which could overturn a vote."""
        rng = np.random.default_rng([self.options.seed, 0x5A4E])
        if self.sample.plain:
            totals = rng.gamma(self.counts, size=(self.n_draws, len(self.counts)))
        else:
            totals, present = np.zeros((self.n_draws, len(self.counts))), self.counts > 0
            log_factors = log_gamma_factors(self._independent_counts()[present], self.n_draws, rng)
            totals[:, present] = self.counts[present] * relative_to_largest(log_factors)
        return totals / totals.sum(axis=1, keepdims=True)

    def _independent_counts(self) -> np.ndarray:
        """How many independent rows would fix each label's total as well: its subjects, or Kish's effective size."""
        sample, n_labels = self.sample, self.layout.n_labels
        if sample.grouped:
            return independent_label_counts(self.rows.y, n_labels, self.rows.design)
        variances = np.bincount(sample.y, np.square(sample.weights / self.counts[sample.y]) / sample.worth, n_labels)
        return 1 / np.where(variances > 0, variances, np.inf)

    def state(self) -> State:
        return super().state() | {"k": self.k}

    def details(self) -> dict[str, Any]:
        return {"k": self.k}


@kernel
def count_votes(
    squares: np.ndarray,
    bound: np.ndarray,
    weight: np.ndarray,
    party: np.ndarray,
    n_parties: int,
    ks: np.ndarray,
    slacks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The votes (query, k, party) and radius (query, k) of the ball that holds weight k, for ascending `ks`.

    Points within `slacks[query]` of the radius are tied and share what is left of k. No ball passes the squared
    distance `bound[query]`, and a point at infinity never votes.
    """
    votes, radii = np.zeros((len(squares), len(ks), n_parties)), np.ones((len(squares), len(ks)))
    for query in range(len(squares)):
        row, slack = squares[query], slacks[query]
        near = np.flatnonzero(row <= min((np.sqrt(bound[query]) * (1 + 1e-14) + slack) ** 2, 1e308))
        if len(near) == 0:
            continue
        near = near[np.argsort(row[near], kind="mergesort")]
        distance, held = np.sqrt(row[near]), np.cumsum(weight[near])
        for at in range(len(ks)):
            k = min(ks[at], held[-1])
            radius = distance[np.searchsorted(held, k * (1 - _ROUNDED_SUM))]
            first = np.searchsorted(distance, radius * (1 - 1e-14) - slack)
            last = np.searchsorted(distance, radius * (1 + 1e-14) + slack, side="right")
            inside = held[first - 1] if first else 0.0
            share = (k - inside) / (held[last - 1] - inside)
            for i in range(last):
                votes[query, at, party[near[i]]] += weight[near[i]] * (1.0 if i < first else share)
            radii[query, at] = radius if radius > slack else _half_way_to_next(row, slack)
    return votes, radii


@kernel
def _half_way_to_next(squares: np.ndarray, slack: float) -> float:
    """A radius for a ball of duplicates, which would otherwise have no volume."""
    nearest = np.inf
    for square in squares:
        if slack * slack < square < nearest:
            nearest = square
    return np.sqrt(nearest) / 2 if nearest < np.inf else 1.0
