"""Discriminant functions, and the surface on which two of them are equal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..data import Column, as_coordinate, positions_of
from ..decisions import LabelLosses, as_loss
from ..errors import InputError, UnsupportedError, require_count
from ..fitting import Fit, FitRecord, record_of
from ..numerics import log_of
from ..wording import listed
from .parameters import ChosenDraws, GaussianParameters, LevelTables

_OTHERWISE = "For any density, fit.predict(rows).log_density gives the discriminants' values, less the log prior."
#: A difference this small beside the two coefficients is rounding.
_ROUNDING = 1e-11
#: A feature this many standard deviations from 0 is written as an offset, or the printed digits would all cancel.
_FAR = 1000

#: quadratic, linear and constant, over labels.
type Coefficients = tuple[np.ndarray, np.ndarray, np.ndarray]


def discriminants(fit: Fit) -> xr.Dataset:
    """The coefficients of g(x) = x'·quadratic·x + linear·x + constant = log P(label) + log p(x | label, θ).

    θ is known, a plug-in estimate or the posterior mean, so the softmax of g gives plug-in probabilities. x is in the
    data's units. For a feature whose two levels are text, it is 1 at the second and 0 at the first, and the coordinate
    `term` says so. A constant column, or a binary one that is alike in every label, has no terms.

    Parameters
    ----------
    fit : Fit

    Returns
    -------
    Dataset
        `quadratic` (label, feature, other_feature), `linear` (label, feature) and `constant` (label).

    Raises
    ------
    UnsupportedError
        Unless the densities are Gaussian, or of independent binary features.
    """
    form = _form(fit)
    names = list(record_of(fit).layout.names)
    quadratic, linear, constant = _coefficients(fit, form, np.zeros(len(names)))
    variables = {
        "quadratic": (("label", "feature", "other_feature"), quadratic),
        "linear": (("label", "feature"), linear),
        "constant": ("label", constant),
    }
    coords = {"label": as_coordinate(fit.labels), "feature": names, "other_feature": names}
    return xr.Dataset(variables, coords | {"term": ("feature", _terms(fit))})


def decision_surface(fit: Fit, a: Any = None, b: Any = None, *, digits: int = 8, loss: Any = None) -> str:
    """The surface on which two labels are equally probable, or two actions equally risky, by `discriminants`.

    Parameters
    ----------
    fit : Fit
    a, b : optional
        Two labels, or with `loss` two of its actions. They may be left out if there are only two.
    digits : int
        How many significant digits to write.
    loss : Loss, mapping or DataFrame, optional
        It must not depend on the row, and the two actions' losses may differ under two labels at most.

    Returns
    -------
    str
        The equation, solved for a feature where it can be; or a sentence saying that there is no surface.

    Raises
    ------
    InputError
        If `a` and `b` are not two labels that both have a share, or two actions of the loss.
    UnsupportedError
        Unless the densities are Gaussian, or of independent binary features; or if the loss gives no quadric surface.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [-1.0, 1.0, 1.0, 3.0], "label": ["a", "a", "b", "b"]})
    >>> fit = bp.fit(bp.Gaussian(), rows, "label", estimate="mle")
    >>> bp.decision_surface(fit)
    'x = 1'
    >>> bp.decision_surface(fit, loss={"wait": {"a": 0, "b": 5}, "treat": {"a": 1, "b": 0}}, digits=4)
    'x = 0.1953'
    """
    form = _form(fit)
    require_count("digits", digits)
    if loss is None:
        pair, stakes = _two_of(fit.labels, "labels", a, b), np.ones(2)
        if not record_of(fit).shares.mean[pair].all():
            raise InputError(
                f"The class prior gives one of {listed(fit.labels[at] for at in pair)} no share. Give it one."
            )
        verdicts = [f"{fit.labels[at]} is the more probable" for at in pair] + ["the two labels are equally probable"]
    else:
        names, saving = _savings(fit, LabelLosses(as_loss(loss), fit.labels), a, b)
        verdicts = [f"{name} is the less risky" for name in names] + ["the two actions are equally risky"]
        if saving.min() >= 0 or saving.max() <= 0:
            return _no_surface(verdicts, saving.sum())
        pair = [int(saving.argmax()), int(saving.argmin())]
        stakes = np.abs(saving[pair])
    origin = np.zeros(len(record_of(fit).layout.columns))
    if isinstance(form, GaussianParameters):
        centre = form.means[0, pair].mean(axis=0)
        spread = np.sqrt(np.diagonal(form.covariances[0, pair], axis1=1, axis2=2).mean(axis=0))
        for at in np.flatnonzero((np.abs(centre) > _FAR * spread) & (spread > 0)):
            origin[at] = round(centre[at], -int(np.floor(np.log10(spread[at]))) - 1)
    quadratics, linears, constants = (part[pair] for part in _coefficients(fit, form, origin))
    quadratic, linear, constant = (_difference(*part) for part in (quadratics, linears, constants + np.log(stakes)))
    if not quadratic.any() and not linear.any():
        return _no_surface(verdicts, float(constant))
    found = equation(Quadric(quadratic, linear, float(constant)), _terms(fit), origin, digits)
    return found or _no_surface(verdicts, quadratic.sum())


def _two_of(names: tuple[Any, ...], kind: str, a: Any, b: Any) -> list[int]:
    pair = [0, 1] if a is None and b is None and len(names) == 2 else list(positions_of([a, b], names))
    if min(pair) < 0 or pair[0] == pair[1]:
        raise InputError(f"a is {a!r} and b is {b!r}; they must be two different {kind} among {listed(names)}.")
    return pair


def _savings(fit: Fit, losses: LabelLosses, a: Any, b: Any) -> tuple[list[Any], np.ndarray]:
    """Two actions, and what the first saves over the second under each label; 0 for a label with no share."""
    if losses.columns:
        raise UnsupportedError(
            f"The loss depends on the column {listed(losses.columns)}, so each row has a surface of its own. Give a "
            "loss with one value of it filled in."
        )
    pair = _two_of(losses.actions, "actions", a, b)
    names, (first, second) = [losses.actions[at] for at in pair], losses.table()[0, pair]
    saving = (second - first) * (record_of(fit).shares.mean > 0)
    if saving.min() < 0 < saving.max() and np.count_nonzero(saving) > 2:
        raise UnsupportedError(
            f"The losses of {listed(names)} differ under {np.count_nonzero(saving)} labels, and their surface has an "
            "equation only if they differ under two. bp.plot.decision_regions draws it for any loss."
        )
    return names, saving


def _no_surface(verdicts: list[str], lead: float) -> str:
    """`verdicts` are for a lead of the first, of the second, and of neither."""
    return f"There is no surface: {verdicts[0 if lead > 0 else 1 if lead < 0 else 2]} everywhere."


def _form(fit: Fit) -> GaussianParameters | LevelTables:
    return ChosenDraws.of(fit).require_form("A discriminant's formula", _OTHERWISE)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(np.abs(first - second) <= _ROUNDING * np.abs(first + second), 0.0, first - second)


def _coefficients(fit: Fit, form: GaussianParameters | LevelTables, origin: np.ndarray) -> Coefficients:
    """Over labels, for x − origin."""
    record = record_of(fit)
    if isinstance(form, LevelTables):
        quadratic, linear, constant = _of_binary_features(record, [table[0] for table in form.tables])
    else:
        quadratic, linear, constant = _of_gaussians(record, form.means[0], form.covariances[0], origin)
    return quadratic, linear, constant + log_of(record.shares.mean)


def _of_gaussians(record: FitRecord, means: np.ndarray, covariances: np.ndarray, origin: np.ndarray) -> Coefficients:
    # Invert the correlations, so that columns in very different units lose no digits.
    spread = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    outer = spread[:, :, None] * spread[:, None, :]
    used = _used_columns(record, means[0])
    precision = np.linalg.inv(covariances / outer) / outer * np.outer(used, used)
    precision = (precision + precision.mT) / 2
    log_volume = np.linalg.slogdet(covariances / outer).logabsdet / 2 + np.log(np.sqrt(2 * np.pi) * spread) @ used
    linear = np.matvec(precision, means - origin)
    return 0.0 - precision / 2, linear, -log_volume - np.vecdot(linear, means - origin) / 2


def _used_columns(record: FitRecord, row: np.ndarray) -> np.ndarray:
    """False for a column that the density ignores, such as a constant one: alone, it has no log density."""
    return record.posterior.log_density(np.where(np.eye(len(row)), row, np.nan)).any(axis=1)


def _of_binary_features(record: FitRecord, tables: list[np.ndarray]) -> Coefficients:
    n_labels, columns = record.layout.n_labels, record.layout.columns
    linear, constant = np.zeros((n_labels, len(columns))), np.zeros(n_labels)
    telling = [at for at, table in enumerate(tables) if np.ptp(table, axis=0).any()]
    for at in telling:
        if tables[at].shape[1] > 2:
            raise UnsupportedError(
                f"Column {columns[at].name!r} takes {tables[at].shape[1]:,} values, and a discriminant is linear only "
                f"in binary features. {_OTHERWISE}"
            )
        if not tables[at].all():
            raise UnsupportedError(
                f"A label rules out a value of column {columns[at].name!r}, so its weight is infinite. Fit with "
                'estimate="posterior" and some smoothing, or with bp.NaiveBayes(smooth_plug_ins=True).'
            )
        first, second = map(float, (0, 1) if _is_text(columns[at]) else columns[at].levels or (0, 1))
        linear[:, at] = np.log(tables[at][:, 1] / tables[at][:, 0]) / (second - first)
        constant += np.log(tables[at][:, 0]) - linear[:, at] * first
    return np.zeros((*linear.shape, len(columns))), linear, constant


def _is_text(column: Column) -> bool:
    return any(isinstance(level, str) for level in column.levels or ())


def _terms(fit: Fit) -> list[str]:
    """What x stands for in each column, bracketed unless it is one word."""
    terms = [
        f"{column.name} = {column.levels[-1]}" if column.levels and _is_text(column) else column.name
        for column in record_of(fit).layout.columns
    ]
    return [term if term.isidentifier() else f"[{term}]" for term in terms]


@dataclass(frozen=True, eq=False)
class Quadric:
    quadratic: np.ndarray
    linear: np.ndarray
    constant: float


def equation(quadric: Quadric, names: list[str], origin: np.ndarray, digits: int) -> str | None:
    """The equation of a quadric in x − origin; None if it has one variable and no root."""
    curved = quadric.quadratic.any(axis=0)
    used = np.flatnonzero(curved | (quadric.linear != 0))
    if len(used) == 1:
        at = used[0]
        roots = _roots(quadric.quadratic[at, at], quadric.linear[at], quadric.constant)
        shown = [f"{origin[at] + float(f'{root:.{digits}g}') + 0.0:.15g}" for root in roots]
        return " or ".join(f"{names[at]} = {root}" for root in shown) or None
    names = [
        f"({name} {'-' if shift > 0 else '+'} {abs(shift):.15g})" if shift else name
        for name, shift in zip(names, origin, strict=True)
    ]
    solvable = [at for at in used if not curved[at]]
    if not solvable:
        return f"{_polynomial(quadric, names, digits)} = 0"
    at = solvable[-1]
    factor, others = -1 / quadric.linear[at], np.arange(len(names)) != at
    rest = Quadric(factor * quadric.quadratic, factor * quadric.linear * others, factor * quadric.constant)
    return f"{names[at]} = {_polynomial(rest, names, digits)}"


def _roots(a: float, b: float, c: float) -> list[float]:
    if a == 0:
        return [-c / b]
    if b * b < 4 * a * c:
        return []
    # This form does not cancel when the variances are nearly equal and one root is far away.
    q = -(b + math.copysign(math.sqrt(b * b - 4 * a * c), b)) / 2
    return sorted({q / a, c / q}) if q else [0.0]


def _polynomial(quadric: Quadric, names: list[str], digits: int) -> str:
    terms = [(quadric.constant, ""), *zip(quadric.linear, names, strict=True)]
    for i, j in zip(*np.nonzero(np.triu(quadric.quadratic)), strict=True):
        coefficient = quadric.quadratic[i, j]
        terms.append((coefficient, f"{names[i]}²") if i == j else (2 * coefficient, f"{names[i]}·{names[j]}"))
    text = ""
    for coefficient, name in terms:
        if coefficient:
            size = f"{abs(coefficient):.{digits}g}"
            sign = (" - " if coefficient < 0 else " + ") if text else ("-" if coefficient < 0 else "")
            text += sign + (name if name and size == "1" else f"{size} {name}".rstrip())
    return text or "0"
