"""k-nearest-neighbour densities, from one neighbourhood that all labels share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from ..data.layout import Layout, Rows
from ..errors import InputError, require_choice, require_count, require_memory
from ..kernels.bayes_formula import log_of
from ..kernels.neighbours import count_votes, squared_distances
from .contract import Density, Options, Posterior, State
from .free_form.bootstrap import Bootstrap
from .free_form.memorised import MemorisedPosterior
from .free_form.sample import Sample
from .free_form.scaling import Scaling
from .free_form.sweep import sweep

#: An incomplete row becomes this many points. A power of two, so that their weights add up exactly.
_COPIES = 8
#: Odd, so that two labels never tie.
_CANDIDATES = np.array([*range(1, 32, 2), 35, 41, 47, 55, 65, 75, 87, 101, 121, 145, 175, 211, 255, 321, 401, 501])


@dataclass(frozen=True, kw_only=True)
class KNN(Density):
    """k-nearest-neighbour densities, on numeric columns: p(x | label) = its votes / (its rows × the ball's volume).

    The ball holds the k nearest rows of any label, so the probabilities are the shares of the vote and `MinError` is
    the majority. Rows tied at the edge share the last votes. Draws come from the Bayesian bootstrap, and the fit keeps
    the training rows. The estimate does not integrate to 1, so it cannot simulate.

    Parameters
    ----------
    k : int, optional
        By default it is chosen by the leave-one-out Brier score, and `fit.details["k"]` gives it.
    scale : bool
        Measure Euclidean distance in each column's standard deviations. If False, it is in the data's units.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [0.0, 1.0, 1.5, 4.0, 5.0], "label": ["a", "a", "b", "b", "b"]})
    >>> bp.fit(bp.KNN(k=3), rows, "label").predict(pd.DataFrame({"x": [0.8]})).proba.values.round(3)
    array([[0.667, 0.333]])
    """

    k: int | None = None
    scale: bool = True

    name = "knn"
    _has_model = False
    _numeric_only = True

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, (True, False))
        if self.k is not None:
            require_count("k", self.k)

    def _settings(self) -> dict[str, Any]:
        return {"k": None if self.k is None else int(self.k), "scale": bool(self.scale)}

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        if self.k is not None and self.k > len(rows):
            raise InputError(f"k is {self.k:,}, but there are only {len(rows):,} training rows. Lower k, or omit it.")
        return KNNPosterior(rows, options, Scaling.of(rows.values, scale=self.scale), self.k)

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        assert rows is not None
        return KNNPosterior(rows, options, Scaling(**state["scaling"]), state["k"], state["most_groups"])


class Voters:
    """Some rows of a sample as weighted points. An incomplete row's vote is spread over its missing cells' values."""

    def __init__(self, sample: Sample, at: np.ndarray) -> None:
        incomplete = np.isnan(sample.values[at]).any(axis=1)
        whole, partial, width = at[~incomplete], at[incomplete], sample.values.shape[1]
        require_memory(2 * _COPIES * len(partial) * width, "The incomplete rows", "Use fewer rows, or bp.Parzen.")
        copies = sample.spread_out(partial, _COPIES, np.random.default_rng(0)).reshape(_COPIES * len(partial), width)
        self.points = np.ascontiguousarray(np.concatenate([sample.values[whole], copies]).T)
        #: Each point's row in the sample.
        self.row = np.concatenate([whole, partial.repeat(_COPIES)])
        self.weight = np.concatenate([np.ones(len(whole)), np.full(len(copies), 1 / _COPIES)])
        self.slack = sample.slack

    def vote(
        self, queries: np.ndarray, ks: np.ndarray, party: np.ndarray, n_parties: int, ignored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Votes (query, k, party) and log volumes (query, k). `party` is by point, and `ignored` (query, point)."""
        squares = squared_distances(queries, self.points, 1.0)
        if ignored is not None:
            squares[ignored] = np.inf
        enough = min(int(ks[-1] / self.weight[-1]), len(self.row)) - 1
        bound = np.partition(squares, enough, axis=1)[:, enough].copy()
        observed = ~np.isnan(queries)
        slack = np.sqrt(np.where(observed, self.slack**2, 0.0).sum(axis=1))
        votes, radii = count_votes(squares, bound, self.weight, party, n_parties, ks.astype(float), slack)
        half = observed.sum(axis=1, keepdims=True) / 2
        return votes, half * (np.log(np.pi) + 2 * np.log(radii)) - gammaln(half + 1)


class KNNPosterior(MemorisedPosterior):
    def __init__(
        self, rows: Rows, options: Options, scaling: Scaling, k: int | None, most_groups: int | None = None
    ) -> None:
        super().__init__(rows, options, scaling, most_groups)
        self.counts = rows.label_counts
        # A missing cell ranges over its label's values, which include those of a row that is left out.
        self.tuned_on_labels = k is None or bool(np.isnan(rows.values[:, scaling.used]).any())
        self.k = self._best_k() if k is None else int(k)

    @cached_property
    def _voters(self) -> Voters:
        return Voters(self.sample, np.arange(len(self.rows)))

    @cached_property
    def _party(self) -> np.ndarray:
        return self.sample.y[self._voters.row]

    def _best_k(self) -> int:
        sample, n_labels = self.sample, self.layout.n_labels
        ks = _CANDIDATES[: max(1, np.searchsorted(_CANDIDATES, len(sample.y)))]
        probes = sample.probes(np.flatnonzero(~np.isnan(sample.values).all(axis=1)))
        identities = sample.identities()
        voters, party, voter_identities = self._voters, self._party, identities[self._voters.row]

        def brier(part: slice) -> np.ndarray:
            at = probes[part]
            votes, _ = voters.vote(sample.values[at], ks, party, n_labels, identities[at, None] == voter_identities)
            return np.square(votes / ks[:, None] - (sample.y[at, None, None] == np.arange(n_labels))).sum(axis=2)

        scores = sweep(brier, len(probes), ks.shape, len(party), progress=self.options.progress).sum(axis=0)
        # Among equals the largest, whose probabilities are the least extreme.
        return int(ks[scores <= scores.min() + 1e-9][-1]) if len(probes) else 1

    def _log_density(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        ignored, counts, n_labels = None, self.counts, self.layout.n_labels
        if left_out is not None:
            ignored = left_out[:, None] == self._voters.row
            counts = counts - (self.sample.y[left_out, None] == np.arange(n_labels))
        votes, log_volume = self._voters.vote(queries, np.array([self.k]), self._party, n_labels, ignored)
        return log_of(votes[:, 0] / np.maximum(counts, 1)) - log_volume

    @cached_property
    def _bootstraps(self) -> tuple[dict[int, tuple[Bootstrap, slice]], np.ndarray, int]:
        """Each label's bootstrap and its span among all groups; each point's group; and the number of groups."""
        bootstraps, groups, start = {}, [], 0
        for label in np.flatnonzero(self.counts).tolist():
            bootstrap = self._bootstrap(label, self.counts[label])
            bootstraps[label] = bootstrap, slice(start, start + len(bootstrap.starts))
            groups.append(start + bootstrap.group_of_row)
            start += len(bootstrap.starts)
        return bootstraps, np.concatenate(groups)[self._voters.row], start

    def _log_density_draws(self, queries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        bootstraps, group, n_groups = self._bootstraps
        votes, log_volume = self._voters.vote(queries, np.array([self.k]), group, n_groups)
        means = np.zeros((self.layout.n_labels, len(draws), len(queries)))
        for label, (bootstrap, span) in bootstraps.items():
            means[label] = bootstrap.weighted_means(votes[:, 0, span], draws)
        return (log_of(means) - log_volume[:, 0]).T

    @cached_property
    def _voters_by_label(self) -> list[Voters]:
        members = map(self.sample.members, range(self.layout.n_labels))
        return [Voters(self.sample, at) if len(at) else self._voters for at in members]

    def _conformity(self, queries: np.ndarray, label: int, left_out: np.ndarray | None) -> np.ndarray:
        """The label's density from its own neighbours: the shared ball often holds none of them."""
        voters, k = self._voters_by_label[label], np.array([min(self.k, math.isqrt(self.counts[label]) or 1)])
        ignored = None if left_out is None else left_out[:, None] == voters.row
        return -voters.vote(queries, k, np.zeros_like(voters.row), 1, ignored)[1][:, 0]

    def label_shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def label_share_draws(self) -> np.ndarray:
        return self._share_draws

    @cached_property
    def _share_draws(self) -> np.ndarray:
        """The bootstrap's own, without the Dirichlet(1) prior, which could overturn a vote."""
        totals = np.random.default_rng([self.options.seed, 0x5A4E]).gamma(
            self.counts, size=(self.n_draws, len(self.counts))
        )
        return totals / totals.sum(axis=1, keepdims=True)

    def state(self) -> State:
        return super().state() | self.details()

    def details(self) -> dict[str, Any]:
        return {"k": self.k}
