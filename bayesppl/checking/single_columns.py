"""One finding for a column that the model does not reproduce, named by the distribution that fits it best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..wording import name
from .findings import CheckFinding
from .marginals import Marginals
from .mends import FULL_GAUSSIAN, KEEPING_CORRELATIONS, Variable, declaration, usable_family
from .replicates import Replicated
from .shapes import Cells, LogMass, Shape, categorical, cells_of, ranked_shapes

#: Once a column is known to be off, a figure this many standard deviations from the replicates' may name the fault.
CLEAR = 2.5
#: The replicated cells that the model's own shape is read from.
_MODEL_CELLS = 6000

#: For each kind of finding, the figure that shows it, the clause that tells it and a family that mends it.
_KINDS = {
    "skew": ("skewness", "is more skewed to the {side} than the model allows", "bp.Auto()"),
    "heavy tails": ("kurtosis", "has heavier tails than the model allows", "bp.StudentT()"),
    "several humps": ("share of variance between two humps", "has several humps", "bp.Mixture()"),
    "spike at zero": ("share of zeros", "has a spike at zero", "bp.Auto()"),
    "overdispersion": ("ratio of variance to mean", "varies more than the model's counts do", "bp.Auto()"),
    "few values": ("number of distinct values", "takes only a few values", "bp.Auto()"),
    "unequal spread": ("standard deviation", "has a spread that differs by label", FULL_GAUSSIAN),
}
_MISFITS = {
    "mean": ("lies lower than the model expects", "lies higher than the model expects"),
    "standard deviation": ("stays short of the model's tails", "spreads more widely than the model expects"),
    "skewness": ("is more skewed to the {side} than the model allows",) * 2,
    "kurtosis": ("has lighter tails than the model expects", "has heavier tails than the model allows"),
    "share of zeros": ("is zero less often than the model expects", "is zero more often than the model expects"),
}


class Contrast(NamedTuple):
    """One figure in each label, of the real rows and of the replicates."""

    observed: np.ndarray
    expected: np.ndarray
    departure: np.ndarray

    @classmethod
    def of(cls, figures: np.ndarray, grain: np.ndarray | float = 0.0) -> "Contrast":
        """From (table, label) figures. The quartiles give their spread, since a kurtosis has a long tail."""
        low, expected, high = np.quantile(figures[1:], [0.16, 0.5, 0.84], axis=0)
        spread = np.hypot((high - low) / 2, grain + 1e-9 * np.abs(figures).max()) + 1e-300
        return cls(figures[0], expected, (figures[0] - expected) / spread)

    def clearest(self, sign: float = 0) -> np.ndarray:
        """The label that departs most, in this direction if any, and then the others that clearly go its way."""
        along = self.departure * (sign or np.sign(self.departure[np.abs(self.departure).argmax()]))
        order = np.argsort(-along, kind="stable")
        return order[: max(1, (along > CLEAR).sum())]


def column_finding(column: Replicated, marginals: Marginals, tied: bool) -> CheckFinding:
    """`tied` says that the model correlates this column with others."""
    sample, n_labels = column.sample, len(column.sample.labels)
    real = real_cells(column)
    if column.column.categorical:
        shape = Shape("Categorical", categorical, 0)
        contrasts = _level_contrasts(column)
        kind, statistic = "misfit", max(contrasts, key=lambda key: np.abs(contrasts[key].departure).max())
    else:
        contrasts = _contrasts(column)
        counted = not (column.cells[1] % 1).any()
        kind, statistic, shape = _diagnosis(ranked_shapes(real, real.x), _model_shape(column), contrasts, counted)

    contrast = contrasts[statistic]
    labels = contrast.clearest(_direction(kind))
    above = bool(contrast.departure[labels[0]] > 0)
    if kind == "misfit":
        clause, family = _MISFITS.get(statistic, ("has other shares than the model expects",) * 2)[above], None
    else:
        _, clause, family = _KINDS[kind]
    if statistic == "skewness" and abs(contrast.observed[labels[0]]) < abs(contrast.expected[labels[0]]):
        clause = "is less skewed than the model expects"
    log_ratio = np.zeros((len(sample), n_labels))
    log_ratio[column.present] = _cross_fitted(shape, real, column)
    log_ratio -= as_modelled([column], marginals)
    mend = declaration(Variable(column.column, real.x), shape.name, sample.rows.layout.n_labels)
    if tied:
        instead = KEEPING_CORRELATIONS.get(shape.name)
        mend += "\n# That drops its dependence on other columns." + (f" To keep it, {instead}." if instead else "")
    return CheckFinding(
        kind=kind,
        columns=(column.column.name,),
        labels=tuple(sample.labels[at] for at in labels),
        cost=sample.saving(log_ratio),
        fault=f"{name(column.column.name)} {clause.format(side='right' if above else 'left')}",
        statistic=statistic,
        observed=float(contrast.observed[labels[0]]),
        expected=float(contrast.expected[labels[0]]),
        mend=mend,
        family=family and usable_family(family, sample.rows.layout),
    )


def real_cells(column: Replicated, mapped: np.ndarray | None = None) -> Cells:
    cells = column.cells[0] if mapped is None else mapped
    return cells_of(cells, column.y, column.weight, len(column.sample.labels))


def _model_cells(column: Replicated) -> Cells:
    cells = column.cells[1 : 2 + _MODEL_CELLS // len(column.y)]
    weight = np.tile(column.weight, len(cells))
    return cells_of(cells.ravel(), np.tile(column.y, len(cells)), weight, len(column.sample.labels))


def _model_shape(column: Replicated) -> Shape:
    cells = _model_cells(column)
    return ranked_shapes(cells, np.append(cells.x, column.cells[0]))[0]


def as_modelled(columns: list[Replicated], marginals: Marginals) -> np.ndarray:
    """The model's (row, label) log density of these columns, or else that of shapes fitted to its replicates."""
    if (exact := marginals.of([column.column.name for column in columns])) is not None:
        return exact
    total = np.zeros(marginals.sample.log_density.shape)
    for column in columns:
        fit = categorical if column.column.categorical else _model_shape(column).fit
        total[column.present] += _under_all(fit(_model_cells(column)), real_cells(column))
    return total


def _direction(kind: str) -> int:
    """Which way the kind's figure departs; 0 for either."""
    return {"skew": 0, "misfit": 0, "few values": -1}.get(kind, 1)


def _diagnosis(
    shapes: list[Shape], own: Shape, contrasts: dict[str, Contrast], counted: bool
) -> tuple[str, str, Shape]:
    """The best shape that beats the model's own and whose figure bears it out; else the figure furthest off.

    `counted` says that the model's own cells are whole numbers.
    """
    for shape in shapes:
        if shape is own or not shape.mends:
            break
        for kind in shape.mends:
            statistic = _KINDS[kind][0]
            departure = contrasts[statistic].departure
            if (departure * (_direction(kind) or np.sign(departure))).max() > CLEAR:
                return kind, statistic, shape
    statistic = max(_MISFITS, key=lambda key: np.abs(contrasts[key].departure).max())
    spread = contrasts["standard deviation"].departure
    wider_counts = [shape for shape in shapes if "overdispersion" in shape.mends]
    if statistic == "standard deviation" and spread.min() > 0 and counted and wider_counts:
        return "overdispersion", _KINDS["overdispersion"][0], wider_counts[0]
    unequal = statistic == "standard deviation" and spread.min() < -1 and spread.max() > 1
    return "unequal spread" if unequal else "misfit", statistic, shapes[0]


def _cross_fitted(shape: Shape, cells: Cells, column: Replicated) -> np.ndarray:
    scores = np.empty((len(cells.x), cells.n_labels))
    for learned, tested in column.sample.folds():
        held, weight = tested[column.present], cells.weight * np.where(learned[column.present], 1, 1e-9)
        scores[held] = _under_all(shape.fit(replace(cells, weight=weight)), cells)[held]
    return scores


def _under_all(log_mass: LogMass, cells: Cells) -> np.ndarray:
    return np.maximum(log_mass(cells.x[:, None], np.arange(cells.n_labels)), -1e6)


def _contrasts(column: Replicated) -> dict[str, Contrast]:
    labels = range(len(column.sample.labels))
    each = [_figures(column.recorded[:, own], column.weight[own]) for own in (column.y == at for at in labels)]
    one_row = 1 / np.bincount(column.y, column.weight, len(labels)).clip(min=1)
    return {
        key: Contrast.of(np.transpose([figures[key] for figures in each]), one_row * key.startswith("share"))
        for key in each[0]
    }


def _figures(cells: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
    """Of each table's cells of one label."""
    if not len(weight):
        return _figures(np.zeros((len(cells), 1)), np.ones(1))
    weight = weight / weight.sum()
    mean = cells @ weight
    sd = np.sqrt(np.square(cells - mean[:, None]) @ weight)
    scores = (cells - mean[:, None]) / np.where(sd > 1e-12 * np.abs(mean), sd, np.inf)[:, None]
    order = np.argsort(scores, axis=1)
    in_order = np.take_along_axis(scores, order, axis=1)
    below = weight[order].cumsum(axis=1)
    between = np.square((in_order * weight[order]).cumsum(axis=1)) / (below * (1 - below)).clip(min=1e-12)
    return {
        "mean": mean,
        "standard deviation": sd,
        "skewness": (scores * scores * scores) @ weight,
        "kurtosis": np.square(scores * scores) @ weight,
        "share of variance between two humps": between.max(axis=1),
        "share of zeros": (cells == 0) @ weight,
        "ratio of variance to mean": sd**2 / np.where(mean > 0, mean, np.inf),
        "number of distinct values": 1.0 + (np.diff(in_order, axis=1) > 0).sum(axis=1),
    }


def _level_contrasts(column: Replicated) -> dict[str, Contrast]:
    by_label = np.eye(len(column.sample.labels))[column.y] * column.weight[:, None]
    sizes = by_label.sum(axis=0).clip(min=1e-12)
    names = column.column.levels or ()
    return {
        f"share of {name(names[int(level)])}": Contrast.of(shares / sizes, 1 / sizes.clip(min=1))
        for level, shares in zip(column.levels, column.shape_terms() @ by_label, strict=False)
    }
