"""The naive Bayes family, and how it settles each column's kind."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...data import Column, Layout, Rows, find_column
from ...errors import InputError, is_number, require_choice, require_memory
from ...storage import State
from ..base import Options, Posterior, Statistics, SummarisedDensity
from ..conjugate import (
    ConjugateLearner,
    Factor,
    IndependentNormals,
    Moments,
    ProductPosterior,
    ratio,
    require_cells,
    with_any_imputations,
)
from .categoricals import Categoricals
from .counts import Multinomial, Poissons
from .log_normals import LogNormals
from .statistics import NaiveStatistics

#: Each factor, and the kinds whose columns it takes.
_FACTORS: dict[type[Factor], tuple[str, ...]] = {
    IndependentNormals: ("normal",),
    LogNormals: ("lognormal",),
    Categoricals: ("categorical", "binary"),
    Poissons: ("count",),
    Multinomial: ("multinomial",),
}
#: For the memory limit: the copies of the tables that a fit holds at once, temporaries included.
_TABLES_HELD = 12
KINDS = ("normal", "categorical", "binary", "count", "lognormal", "multinomial")

#: Fewer cells than this may take just two values, or look Poisson, by chance.
_FEWEST_FOR_BINARY = 10
_FEWEST_FOR_COUNT = 20
#: How far, on average, the labels' variances may be from their means in a column inferred to be Poisson.
_DISPERSION_SLACK = 0.3


@dataclass(frozen=True, kw_only=True)
class NaiveBayes(SummarisedDensity):
    """Columns that are independent given the label, each of its own kind, with conjugate priors and exact draws.

    Parameters
    ----------
    smoothing : float
        The Dirichlet prior's count for each level and word; 1 is Laplace's correction. Plug-in estimates use none,
        unless `smooth_plug_ins` is set.
    kinds : mapping or str, optional
        A kind for some columns, or one for all: "normal", "categorical", "binary", "count" (Poisson), "lognormal"
        (positive and skewed) or "multinomial" (word counts or tf-idf; all such columns form one multinomial). The rest
        are inferred, and `fit.details["kinds"]` shows the outcome. With "multinomial" or "binary", a sparse matrix
        stays sparse.
    smooth_plug_ins : bool
        Add `smoothing` to the counts of levels and words under `estimate="mle"` and `"unbiased"` too, as textbooks and
        scikit-learn do. The class prior and the other kinds stay as they are.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a cell is impossible for its column's kind.

    Examples
    --------
    >>> days = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain", "sun"], "play": ["yes", "yes", "no", "no", "no"]})
    >>> fit = bp.fit(bp.NaiveBayes(), days, "play")
    >>> fit.predict({"sky": "rain"}).proba.values.round(3)
    array([[0.762, 0.238]])
    """

    smoothing: float = 1
    kinds: Mapping[Any, str] | str | None = None
    smooth_plug_ins: bool = False

    name = "naive-bayes"
    _has_plug_ins = _has_model = True

    def __post_init__(self) -> None:
        smoothing = self.smoothing
        if not is_number(smoothing) or not 0 <= smoothing < np.inf:
            raise InputError(f"smoothing is {smoothing!r}; it must be a number, 0 or more. 1 is Laplace's correction.")
        if not isinstance(self.smooth_plug_ins, bool | np.bool_):
            raise InputError(
                f"smooth_plug_ins is {self.smooth_plug_ins!r}; it must be True or False. smoothing sets the amount."
            )
        if isinstance(self.kinds, Mapping):
            object.__setattr__(self, "kinds", {str(name): kind for name, kind in self.kinds.items()})
            for name, kind in self.kinds.items():
                require_choice(f"The kind of column {name!r}", kind, KINDS)
        elif isinstance(self.kinds, str):
            require_choice("kinds", self.kinds, KINDS)
        elif self.kinds is not None:
            raise InputError(
                f'kinds is a {type(self.kinds).__name__}; map columns to kinds, as in {{"calls": "count"}}.'
            )

    def __repr__(self) -> str:
        option = ", smooth_plug_ins=True" if self.smooth_plug_ins else ""
        return f"{type(self).__name__}(smoothing={self.smoothing!r}, kinds={self.kinds!r}{option})"

    @property
    def _plug_in_smoothing(self) -> float:
        return float(self.smoothing) if self.smooth_plug_ins else 0.0

    def _declared(self, names: tuple[str, ...]) -> np.ndarray:
        """Each column's kind, or "" where none was given."""
        if not isinstance(self.kinds, Mapping):
            return np.full(len(names), self.kinds or "")
        index = pd.Index(names)
        given = {find_column(index, name, "column in kinds"): kind for name, kind in self.kinds.items()}
        return np.array([given.get(name, "") for name in names])

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        categorical = {"": None, "binary": None, "categorical": True}
        return tuple(
            Column.of(cells, categorical=categorical.get(kind, False))
            for (_, cells), kind in zip(frame.items(), self._declared(tuple(frame.columns)), strict=True)
        )

    def _takes_sparse(self) -> bool:
        kinds = self.kinds.values() if isinstance(self.kinds, Mapping) else [self.kinds]
        return not {"categorical", "lognormal"}.intersection(kinds)

    def _statistics(self, rows: Rows) -> NaiveStatistics:
        layout = rows.layout
        n_levels = sum(column.n_levels or 1 for column in layout.columns)
        require_memory(
            _TABLES_HELD * layout.n_labels * n_levels,
            f"Tables of {layout.n_labels:,} labels by {n_levels:,} columns and levels",
            "Leave out the columns with the most levels, or merge their rare ones.",
        )
        return NaiveStatistics.of(rows, self._declared(layout.names))

    def _posterior_from(self, statistics: Statistics, layout: Layout, options: Options) -> Posterior:
        assert isinstance(statistics, NaiveStatistics)
        declared, plug_in = self._declared(layout.names), options.estimate != "posterior"
        kinds = settle_kinds(declared, statistics, layout)
        constants, count = statistics.moments.lowest.copy(), statistics.moments.count.copy()
        constants[declared == "lognormal"] = np.exp(constants[declared == "lognormal"])
        for at in statistics.categorical:
            count[:, at] = statistics.table(at).sum(axis=1)
            constants[at] = statistics.table(at).sum(axis=0).argmax() if count[:, at].any() else np.nan
        if plug_in:
            smoothed = (*_FACTORS[Categoricals], *_FACTORS[Multinomial]) if self._plug_in_smoothing else ()
            require_cells(count, np.flatnonzero(~np.isin(kinds, ("constant", *smoothed))), layout)
        learned = [
            self._learn(factor, columns, statistics, layout, options.estimate)
            for factor, taken in _FACTORS.items()
            if len(columns := np.flatnonzero(np.isin(kinds, taken)))
        ]
        factors, priors = [factor for factor, _ in learned], [] if plug_in else [prior for _, prior in learned]
        chosen = {"kinds": dict(zip(layout.names, kinds.tolist(), strict=True))}
        return ProductPosterior(
            layout, options, statistics, factors, priors, constants, declared == "", chosen
        ).sampled()

    def _learn(
        self, factor: type[Factor], columns: np.ndarray, statistics: NaiveStatistics, layout: Layout, estimate: str
    ) -> tuple[Factor, Any]:
        """The factor after training, and its prior."""
        moments, plug_in = statistics.moments.take(columns), estimate != "posterior"
        smoothing = self._plug_in_smoothing if plug_in else float(self.smoothing)
        if factor is Categoricals:
            numeric = np.diff(statistics.starts)[columns] == 0
            sizes = np.where(numeric, 2, np.diff(statistics.starts)[columns])
            origin, step = (
                np.where(numeric, moments.lowest, 0.0),
                np.where(numeric, moments.highest - moments.lowest, 1.0),
            )
            levels = Categoricals(
                columns, plug_in, np.full((layout.n_labels, sizes.sum()), smoothing), sizes, origin, step, numeric
            )
            return replace(levels, concentration=smoothing + statistics.summary_for(levels)), levels
        prior: Multinomial | Poissons | IndependentNormals
        if factor is Multinomial:
            if len(columns) < 2:
                raise InputError(
                    f'Column {layout.names[columns[0]]!r} is the only "multinomial" one that varies, so it holds no '
                    'evidence. Give that kind to every word\'s column, or use "count".'
                )
            prior = Multinomial.prior(columns, moments, statistics.lengths, smoothing, plug_in)
            prior = replace(prior, fractional=statistics.fractional)
        elif issubclass(factor, IndependentNormals):
            if plug_in:
                return factor.estimated(columns, moments, layout, estimate), None
            prior = factor.default_prior(columns, moments)
        elif plug_in:
            return Poissons.estimated(columns, moments), None
        else:
            prior = Poissons.default_prior(columns, moments)
        return prior.updated(moments), prior

    def _label_learner(self, rows: Rows, options: Options) -> ConjugateLearner:
        return ConjugateLearner(self, rows, options)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        centre = ProductPosterior.restored(state, rows.layout, options, NaiveStatistics, *_FACTORS)
        return with_any_imputations(centre, state)

    def _settings(self) -> dict[str, Any]:
        # Only if it is set, so that other fits keep their fingerprints, and open in releases that lack it.
        option = {"smooth_plug_ins": True} if self.smooth_plug_ins else {}
        return {"smoothing": float(self.smoothing), "kinds": self.kinds} | option


def settle_kinds(declared: np.ndarray, statistics: NaiveStatistics, layout: Layout) -> np.ndarray:
    """A kind for every column, or "constant"."""
    moments, n_levels = statistics.moments, np.diff(statistics.starts)
    whole, cells = np.array([column.integer for column in layout.columns]), moments.count.sum(axis=0)
    from_zero = whole & (moments.lowest == 0)
    two_valued = ~moments.between & ((cells >= _FEWEST_FOR_BINARY) | (from_zero & (moments.highest == 1)))
    poisson = from_zero & (cells >= _FEWEST_FOR_COUNT) & (_dispersion_gap(moments) <= _DISPERSION_SLACK)
    inferred = np.select(
        [n_levels > 2, (n_levels > 0) | two_valued, poisson], ["categorical", "binary", "count"], "normal"
    )
    if len(wrong := np.flatnonzero((declared == "binary") & (moments.between | (n_levels > 2)))):
        raise InputError(
            f'Column {layout.names[wrong[0]]!r} has more than two values, so it cannot be "binary". Use "categorical".'
        )
    varying = moments.varying(layout.names)
    for at in statistics.categorical:
        varying[at] = statistics.table(at).any(axis=0).sum() > 1
    return np.where(varying, np.where(declared == "", inferred, declared), "constant")


def _dispersion_gap(moments: Moments) -> np.ndarray:
    """The mean over rows of |variance / mean − 1| in the row's label. Poisson is overconfident where that is large."""
    expected = np.maximum(moments.count - 1, 0) * moments.mean
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = ratio(np.abs(moments.squares - expected), moments.mean)
    return ratio(gaps.sum(axis=0), moments.within_dof)
