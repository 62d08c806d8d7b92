"""Columns that go together within a label, where the model says otherwise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph

from ..wording import joined, name
from .copulas import best_logarithm, copula_ratios, joint_normal_ratios
from .findings import CheckFinding
from .marginals import Marginals
from .mends import FULL_GAUSSIAN, Variable, declaration, joint_normal, usable_family
from .replicates import Figures, Replicated, correlation_figures
from .sample import Sample
from .shapes import best_shape
from .single_columns import Contrast, real_cells


@dataclass(frozen=True, eq=False)
class Pairs:
    """Every pair of terms. A numeric column has one, its normal score, and a categorical one has one for each level."""

    columns: list[Replicated]
    sample: Sample
    marginals: Marginals

    @cached_property
    def _terms(self) -> list[np.ndarray]:
        return [column.pair_terms() for column in self.columns]

    @cached_property
    def _owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.columns)), [len(terms) for terms in self._terms])

    @cached_property
    def _is_feature(self) -> np.ndarray:
        return np.array([column.column.role == "feature" for column in self.columns])

    @cached_property
    def _correlations(self) -> Figures:
        return correlation_figures(np.concatenate(self._terms), self.sample)

    @cached_property
    def departures(self) -> np.ndarray:
        """As (table, label, term, term), and 0 for the pairs that the model says nothing of."""
        modelled = self._is_feature[self._owner]
        return self._correlations.departures * ((self._owner[:, None] != self._owner) & (modelled[:, None] | modelled))

    @cached_property
    def _strength(self) -> np.ndarray:
        """The real rows' largest departure for each pair of columns."""
        strength = np.zeros((len(self.columns),) * 2)
        np.maximum.at(strength, np.ix_(self._owner, self._owner), np.abs(self.departures[0]).max(axis=0))
        return strength

    @cached_property
    def _tied(self) -> np.ndarray:
        """The pairs of features that the model itself correlates, on average over the labels."""
        pooled = self._correlations.values[1:, -1]
        clear = np.abs(pooled.mean(axis=0)) > 2 * pooled.std(axis=0)
        tied = np.zeros((len(self.columns),) * 2, dtype=bool)
        np.logical_or.at(tied, np.ix_(self._owner, self._owner), clear)
        return tied & np.outer(self._is_feature, self._is_feature) & ~np.eye(len(tied), dtype=bool)

    def is_tied(self, column: Replicated) -> bool:
        return column in self.columns and bool(self._tied[self.columns.index(column)].any())

    def findings(self, threshold: float) -> list[CheckFinding]:
        """One for each covariate that some feature follows, and one for each connected set of features."""
        linked = (self._strength > threshold) & self._is_feature
        found = [
            self._finding("covariate", [int(at), *np.flatnonzero(linked[at]).tolist()])
            for at in np.flatnonzero(~self._is_feature & linked.any(axis=1))
        ]
        # Features that follow one covariate go together for that reason.
        through_covariate = linked[~self._is_feature].T @ linked[~self._is_feature]
        linked &= self._is_feature[:, None] & ~through_covariate
        # A mend replaces its columns' declarations, so it must take in those that they are declared with.
        part_of = csgraph.connected_components(linked | self._tied)[1]
        parts = np.unique(part_of[linked.any(axis=1)])
        return found + [self._finding("dependence", np.flatnonzero(part_of == part).tolist()) for part in parts]

    def _finding(self, kind: str, members: list[int]) -> CheckFinding:
        terms = np.flatnonzero(np.isin(self._owner, members))
        leading = terms[self._owner[terms] == members[0]] if kind == "covariate" else terms
        departures = np.abs(self.departures[0][:, leading][:, :, terms]).max(axis=0)
        first, second = np.unravel_index(departures.argmax(), departures.shape)
        pair = int(leading[first]), int(terms[second])
        contrast = Contrast.of(self._correlations.values[:, :-1, *pair], self._correlations.grain[:-1, *pair])
        labels = contrast.clearest()

        columns = [self.columns[at] for at in sorted(members)]
        numeric = kind == "dependence" and not any(column.column.categorical for column in columns)
        of_model = self._correlations.values[1:, :-1].mean(axis=0)[:, terms][:, :, terms]
        log = best_logarithm(columns) if numeric else None
        ratios = joint_normal_ratios(columns, self.marginals, log) if numeric else copula_ratios(columns, of_model)
        shared, own = map(self.sample.saving, ratios)
        # A matrix for each label is slower to sample, so it must save more than a nat in all.
        by_label = own > shared + 1 / self.sample.weight.sum()
        layout = self.sample.rows.layout
        variables = [self._variable(at) for at in members]

        named = sorted(members, key=lambda at: at not in self._owner[list(pair)])
        names = [name(self.columns[at].column.name) for at in named]
        weaker = abs(contrast.observed[labels[0]]) < abs(contrast.expected[labels[0]])
        if kind == "covariate":
            fault = f"{names[0]} has an effect on {joined(names[1:])} that the model misses"
        else:
            fault = f"{joined(names, 8)} depend on each other{' less than the model says' if weaker else ''}"
        return CheckFinding(
            kind=kind,
            columns=tuple(self.columns[at].column.name for at in named),
            labels=tuple(self.sample.labels[at] for at in labels),
            cost=own if by_label else shared,
            fault=fault,
            statistic=f"correlation of {self._term_name(pair[0])} with {self._term_name(pair[1])}",
            observed=float(contrast.observed[labels[0]]),
            expected=float(contrast.expected[labels[0]]),
            mend=joint_normal(variables, log, by_label, layout.n_labels) if numeric else self._chain(members),
            family=None if kind == "covariate" else usable_family(FULL_GAUSSIAN if numeric else "bp.TAN()", layout),
        )

    def _term_name(self, term: int) -> str:
        column = self.columns[self._owner[term]]
        if column.column.levels is None:
            return name(column.column.name)
        level = column.paired_levels[term - self._owner.searchsorted(self._owner[term])]
        return f"{name(column.column.name)} = {name(column.column.levels[int(level)])}"

    def _variable(self, at: int) -> Variable:
        return Variable(self.columns[at].column, self.columns[at].cells[0])

    def _chain(self, members: list[int]) -> str:
        """Each column given the one before it that it follows most. Covariates come first, and then categories."""
        order = sorted(members, key=lambda at: (self._is_feature[at], not self.columns[at].column.categorical))
        n_labels = self.sample.rows.layout.n_labels
        declared = []
        for done, at in enumerate(order[1:], 1):
            parents = order[:done] if self._is_feature[order[0]] else order[:1]
            parent = max(parents, key=self._strength[at].__getitem__)
            column = self.columns[at]
            shape = "Categorical" if column.column.categorical else best_shape(real_cells(column), given_parent=True)
            declared.append(declaration(self._variable(at), shape, n_labels, self._variable(parent)))
        return "\n".join(declared)
