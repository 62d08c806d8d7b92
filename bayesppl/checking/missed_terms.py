"""What would predict the label better, given the model's own score: a curve, an interaction or another column."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from ..data import Column
from ..notices import Notice, ignoring_warnings, noting
from ..wording import amount, name
from .findings import CheckFinding
from .mends import Variable, added_to_score, declaration, level_effect
from .sample import Sample
from .shapes import best_shape, cells_of

#: Budgets of time: the columns that are tried singly and in pairs, the levels of each, and the terms that are found.
_MOST_COLUMNS = 200
_MOST_PAIRED = 20
_MOST_LEVELS = 12
_MOST_FOUND = 6
#: A budget of time: the terms that pass the quick test, and go on to the sure one.
_MOST_CONFIRMED = 3
#: Standard scores and log probabilities are held within these, so that no single row decides.
_FARTHEST = 4.0
_SUREST = 15.0
#: Of the tests that only choose a name for what is already found.
_NAMING_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class TermColumn:
    column: Column
    #: Of every row of the sample; NaN where missing.
    cells: np.ndarray

    @cached_property
    def variable(self) -> Variable:
        return Variable(self.column, self.cells[~np.isnan(self.cells)])

    @cached_property
    def _levels(self) -> np.ndarray:
        """The commonest, apart from the very commonest, which is the baseline."""
        codes, counts = np.unique(self.variable.cells, return_counts=True)
        return codes[np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]

    @cached_property
    def linear(self) -> np.ndarray:
        """As (row, term): the standard score, or an indicator for each level."""
        if self.column.categorical:
            return (self.cells[:, None] == self._levels).astype(float)
        return np.nan_to_num((self.cells - self.variable.cells.mean()) / self.variable.cells.std())[:, None]

    @cached_property
    def code(self) -> list[str]:
        if self.column.categorical:
            return [f"pm.math.eq({self.variable.read}, {level:.0f})" for level in self._levels]
        return [self.variable.standardised]

    def term_name(self, term: int) -> str:
        levels = self.column.levels
        return name(self.column.name) + ("" if levels is None else f" = {name(levels[int(self._levels[term])])}")

    @cached_property
    def knots(self) -> np.ndarray:
        """The quartiles of the standard score, where a curve may bend. None for a column of levels."""
        knots = np.unique(np.quantile(self.linear, [0.25, 0.5, 0.75]).round(1)) if self.linear.shape[1] else np.empty(0)
        return knots[: 0 if self.column.categorical else None]

    @property
    def bends(self) -> np.ndarray:
        return np.maximum(self.linear[:, :1] - self.knots, 0)


class Candidate(NamedTuple):
    kind: str
    predictors: tuple[TermColumn, ...]
    #: As (row, coefficient).
    values: np.ndarray


def predictors_in(columns: list[tuple[Column, np.ndarray]]) -> list[TermColumn]:
    """Those that vary."""
    return [TermColumn(column, cells) for column, cells in columns[:_MOST_COLUMNS] if pd.Series(cells).nunique() > 1]


def encoded(frame: pd.DataFrame) -> list[tuple[Column, np.ndarray]]:
    with noting(hold=Notice):  # The fit does not read these columns, so their oddities are no news.
        return [(column := Column.of(cells), column.encode(cells)) for _, cells in frame.items()]


def curves(features: list[TermColumn]) -> list[Candidate]:
    return [
        Candidate("curve", (one,), one.bends)
        for one in features
        if len(np.unique(one.variable.cells)) > 2 and len(one.knots)
    ]


def interactions(features: list[TermColumn]) -> list[Candidate]:
    return [
        Candidate(
            "interaction", (one, other), np.einsum("ri,rj->rij", one.linear, other.linear).reshape(len(one.cells), -1)
        )
        for one, other in itertools.combinations(features[:_MOST_PAIRED], 2)
    ]


def omissions(others: list[TermColumn]) -> list[Candidate]:
    return [Candidate("omitted column", (one,), np.hstack([one.linear, one.bends])) for one in others]


@dataclass(frozen=True, eq=False)
class TermSearch:
    sample: Sample
    features: list[TermColumn]
    #: Whether the model is a density of the features, and not one of the label.
    has_density: bool

    @cached_property
    def _given(self) -> np.ndarray:
        """What a term must add to. The scores are refitted, or a term could take the credit for tempering them."""
        log_proba = self.sample.log_proba(self.sample.log_density).clip(min=-_SUREST)
        scores = (log_proba - log_proba.mean(axis=1, keepdims=True))[:, 1:]
        if self.has_density:
            return np.hstack([scores, np.arcsinh(scores)])
        return np.hstack([scores, *(one.linear for one in self.features[:_MOST_PAIRED])])

    def findings(self, terms: list[Candidate], error_rate: float) -> list[CheckFinding]:
        """Forward selection, so that a term is not found for resembling another. Each kind gets an equal error rate."""
        kinds = [term.kind for term in terms]
        limits = np.array([error_rate / len(set(kinds)) / kinds.count(kind) for kind in kinds])
        given, found = self._given, list[CheckFinding]()
        while len(found) < _MOST_FOUND:
            test = self._score_test(given)
            chances = np.array([test(term.values) for term in terms])
            likeliest = np.argsort(chances / limits, kind="stable")[:_MOST_CONFIRMED]
            passed = (at for at in likeliest if chances[at] < limits[at])
            term = next(
                (terms[at] for at in passed if self._likelihood_ratio_test(given, terms[at]) < limits[at]), None
            )
            if term is None:
                break
            found.append(self._finding(term))
            given = np.hstack([given, term.values.clip(-_FARTHEST, _FARTHEST)])
        return found

    def _proba(self, design: np.ndarray, weight: np.ndarray) -> np.ndarray:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        with ignoring_warnings(ConvergenceWarning):
            return LogisticRegression(max_iter=200).fit(design, self.sample.y, weight).predict_proba(design)

    def _likelihood_ratio_test(self, given: np.ndarray, term: Candidate) -> float:
        """It takes two fits, but unlike Rao's test it is not swayed by one very surprising row."""
        sample, values = self.sample, term.values.clip(-_FARTHEST, _FARTHEST)
        without, with_term = (
            sample.weight @ np.log(self._proba(design, sample.weight)[np.arange(len(sample)), sample.y])
            for design in (given, np.hstack([given, values]))
        )
        return float(stats.chi2.sf(2 * (with_term - without), values.shape[1] * (len(sample.labels) - 1)))

    def _score_test(self, given: np.ndarray) -> Callable[[np.ndarray], float]:
        """Rao's test of more terms in a logistic regression on `given`, for each label against the rest."""
        sample = self.sample
        proba = self._proba(given, sample.weight)
        design = np.column_stack([np.ones(len(sample)), given])
        # With two labels the second test would repeat the first.
        labels = range(len(sample.labels) == 2, len(sample.labels))
        variances = (proba * (1 - proba)).T * sample.weight
        projections = {
            at: np.linalg.pinv((design.T * variances[at]) @ design) @ (design.T * variances[at]) for at in labels
        }

        def chance(values: np.ndarray, label: int) -> float:
            fresh = values - design @ (projections[label] @ values)
            score = (sample.weight * ((sample.y == label) - proba[:, label])) @ fresh
            # A subject's rows weigh 1 in all, so this is the variance if they are as alike as can be.
            spread = (fresh.T * variances[label]) @ fresh + np.eye(len(score)) / 16
            return float(stats.chi2.sf(score @ np.linalg.solve(spread, score), len(score)))

        return lambda values: len(labels) * min(chance(values.clip(-_FARTHEST, _FARTHEST), at) for at in labels)

    def _cross_fitted(self, design: np.ndarray) -> np.ndarray:
        """As log densities, which take the sample's own label shares out."""
        sample = self.sample
        proba = np.empty(sample.log_density.shape)
        for learned, held in sample.folds():
            proba[held] = self._proba(design, sample.weight * np.where(learned, 1, 1e-9))[held]
        return np.log(proba.clip(min=1e-12) / np.bincount(sample.y, sample.weight))

    @cached_property
    def _without_term(self) -> np.ndarray:
        return self._cross_fitted(self._given)

    def _finding(self, term: Candidate) -> CheckFinding:
        sample = self.sample
        with_term = self._cross_fitted(np.hstack([self._given, term.values.clip(-_FARTHEST, _FARTHEST)]))
        cost = max(0.0, sample.log_loss(self._without_term) - sample.log_loss(with_term))
        first, last = (name(one.column.name) for one in (term.predictors[0], term.predictors[-1]))
        if term.kind == "omitted column" and (covariate := self._as_covariate(term.predictors[0], cost)):
            return covariate
        fault = {
            "curve": f"The log odds bend with {first}",
            "interaction": f"The effect of {first} depends on {last}",
            "omitted column": f"{first} is left out, and would help",
        }[term.kind]
        label, region, observed, expected = self._worst_region(term)
        return CheckFinding(
            kind=term.kind,
            columns=tuple(one.column.name for one in term.predictors),
            labels=(sample.labels[label],),
            cost=cost,
            fault=fault,
            statistic=f"share of {name(sample.labels[label])} where {region}",
            observed=observed,
            expected=expected,
            mend=self._mend(term),
            family="bp.Auto()" if term.kind != "omitted column" else None,
        )

    def _worst_region(self, term: Candidate) -> tuple[int, str, float, float]:
        """The label and the rows in which the model most surely understates it, with its share and the model's."""
        sample = self.sample
        weight = sample.weight * (sample.shares / np.bincount(sample.y, sample.weight))[sample.y]
        proba = np.exp(sample.log_proba(sample.log_density))
        truth = np.eye(len(sample.labels))[sample.y]
        candidates = []
        for parts in itertools.product(*(_regions(one, len(term.predictors)).items() for one in term.predictors)):
            inside = weight * np.all([rows for _, rows in parts], axis=0)
            if inside.any():
                observed, expected = inside @ truth / inside.sum(), inside @ proba / inside.sum()
                excess = (observed - expected) * np.sqrt(inside.sum())
                at = int(excess.argmax())
                words = " and ".join(words for words, _ in parts)
                candidates.append((excess[at], (at, words, float(observed[at]), float(expected[at]))))
        return max(candidates)[1]

    def _as_covariate(self, other: TermColumn, cost: float) -> CheckFinding | None:
        """A column that helps, yet says nothing of the label itself, does so by moving a feature."""
        sample = self.sample
        by_itself = self._score_test(np.zeros((len(sample), 1)))(other.linear)
        if not self.has_density or not self.features or by_itself < _NAMING_LEVEL:
            return None
        candidates = []
        for feature, label in itertools.product(self.features, range(len(sample.labels))):
            own = (sample.y == label) & ~np.isnan(feature.cells + other.cells)
            terms = pd.DataFrame(np.hstack([other.linear, feature.linear])[own])
            across = terms.corr().fillna(0).to_numpy()[: other.linear.shape[1], other.linear.shape[1] :]
            first, second = map(int, np.unravel_index(np.abs(across).argmax(), across.shape))
            pair = f"{other.term_name(first)} with {feature.term_name(second)}"
            sureness = abs(across[first, second]) * np.sqrt(sample.weight[own].sum())
            candidates.append((sureness, feature, label, pair, across[first, second]))
        sureness, feature, label, pair, correlation = max(candidates, key=lambda candidate: candidate[0])
        if special.ndtr(-sureness) > _NAMING_LEVEL / len(candidates):
            return None
        cause, effect = name(other.column.name), name(feature.column.name)
        return CheckFinding(
            kind="covariate",
            columns=(other.column.name, feature.column.name),
            labels=(self.sample.labels[label],),
            cost=cost,
            fault=f"{cause} has an effect on {effect} that the model misses",
            statistic=f"correlation of {pair}",
            observed=float(correlation),
            expected=0.0,
            mend=self._declaration(feature, other.variable),
        )

    def _mend(self, term: Candidate) -> str:
        first, last = term.predictors[0], term.predictors[-1]
        n_labels = self.sample.rows.layout.n_labels
        if term.kind == "interaction":
            products = [f"({one}) * ({other})" for one, other in itertools.product(first.code, last.code)]
            return added_to_score(f"{first.variable.stem}_by_{last.variable.stem}", products, n_labels)
        if term.kind == "curve":
            bends = [f"pm.math.maximum(z, {knot + 0.0:g})" for knot in first.knots]
            return f"z = {first.code[0]}\n" + added_to_score(f"{first.variable.stem}_bends", bends, n_labels)
        if self.has_density:
            return self._declaration(first)
        if first.column.categorical:
            return level_effect(first.variable, n_labels)
        return added_to_score(f"{first.variable.stem}_slope", first.code, n_labels)

    def _declaration(self, one: TermColumn, parent: Variable | None = None) -> str:
        sample, present = self.sample, ~np.isnan(one.cells)
        cells = cells_of(one.cells[present], sample.y[present], sample.weight[present], len(sample.labels))
        shape = "Categorical" if one.column.categorical else best_shape(cells, given_parent=parent is not None)
        return declaration(one.variable, shape, sample.rows.layout.n_labels, parent)


def _regions(predictor: TermColumn, n_predictors: int) -> dict[str, np.ndarray]:
    """Masks of rows, by their description: levels, or quarters of one column and halves of each of two."""
    title, cells = name(predictor.column.name), predictor.cells
    if predictor.column.levels is not None:
        codes = pd.Series(cells).value_counts().index[:_MOST_LEVELS]
        return {f"{title} is {name(predictor.column.levels[int(code)])}": cells == code for code in codes}
    low, middle, high = np.nanquantile(cells, [0.25, 0.5, 0.75], method="nearest")
    if n_predictors == 2:
        return {
            f"{title} is up to {amount(middle)}": cells <= middle,
            f"{title} is over {amount(middle)}": cells > middle,
        }
    return {
        f"{title} is up to {amount(low)}": cells <= low,
        f"{title} is between {amount(low)} and {amount(high)}": (low < cells) & (cells <= high),
        f"{title} is over {amount(high)}": cells > high,
    }
