"""The PyMC that mends each finding, with weak priors on the scale of the rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data import Column, Layout

FULL_GAUSSIAN = "bp.Gaussian(covariance='full')"


class Variable(NamedTuple):
    """A column, with the cells that are not missing."""

    column: Column
    cells: np.ndarray

    @property
    def stem(self) -> str:
        """What its PyMC names start with. A saved fit cannot hold every name."""
        return re.sub(r"[^\w.]", "_", self.column.name) + "_" * (self.column.name in ("label", "row", "chain", "draw"))

    @property
    def read(self) -> str:
        return f"x[{self.column.name!r}]"

    @property
    def level_dim(self) -> str:
        return f"{self.column.name}_level"

    @property
    def standardised(self) -> str:
        centre, spread = _scale(self.cells)
        return f"({self.read} - {centre}) / {spread}".replace("- -", "+ ")


def usable_family(family: str, layout: Layout) -> str:
    """Only these two take categorical columns."""
    mixed = any(column.categorical for column in layout.columns)
    return "bp.Auto()" if mixed and family != "bp.TAN()" else family


def _number(value: float, unit: float | None = None) -> str:
    """To two significant figures of `unit`, which by default is the value."""
    digits = 1 - int(np.floor(np.log10(abs(unit or value or 1))))
    return f"{round(float(value), digits) + 0.0:.12g}"


def _scale(cells: np.ndarray, width: float = 1.0) -> tuple[str, str]:
    spread = float(cells.std()) or 1.0
    return _number(cells.mean(), spread), _number(width * spread)


#: Each parameter's prior, and then for each shape its parameters and its call.
_PRIORS = {
    "mu": "pm.Normal({name}, {centre}, {wide}, dims='label')",
    "sigma": "pm.HalfNormal({name}, {wide}, dims='label')",
    "log_mu": "pm.Normal({name}, {log_centre}, {log_wide}, dims='label')",
    "log_sigma": "pm.HalfNormal({name}, {log_wide}, dims='label')",
    "mean": "pm.LogNormal({name}, {log_centre}, 2, dims='label')",
    "alpha": "pm.LogNormal({name}, 1, 2, dims='label')",
    "slant": "pm.Normal({name}, 0, 4, dims='label')",
    "tail": "pm.HalfNormal({name}, {wide}, dims='label')",
    "nu": "pm.Gamma({name}, 2, 0.1)",
    "psi": "pm.Beta({name}, 1, 1, dims='label')",
    "w": "pm.Dirichlet({name}, [4] * {humps}, shape=({n_labels}, {humps}))",
    "centres": "pm.Normal({name}, {quantiles}, {narrow}, shape=({n_labels}, {humps}))",
    "p": "pm.Dirichlet({name}, [1] * {n_levels}, dims=('label', {level_dim!r}))",
}
_MIXTURE = "NormalMixture", "w=w[y], mu=centres[y], sigma=sigma[y][:, None]"
_CALLS = {
    "Normal": ("Normal", "mu=mu[y], sigma=sigma[y]"),
    "LogNormal": ("LogNormal", "mu=log_mu[y], sigma=log_sigma[y]"),
    "Gamma": ("Gamma", "alpha=alpha[y], beta=alpha[y] / (mean[y])"),
    "SkewNormal": ("SkewNormal", "mu=mu[y], sigma=sigma[y], alpha=slant[y]"),
    "ExGaussian": ("ExGaussian", "mu=mu[y], sigma=sigma[y], nu=tail[y]"),
    "StudentT": ("StudentT", "nu=nu, mu=mu[y], sigma=sigma[y]"),
    "two humps": _MIXTURE,
    "three humps": _MIXTURE,
    "Poisson": ("Poisson", "mu=mean[y]"),
    "NegativeBinomial": ("NegativeBinomial", "mu=mean[y], alpha=alpha[y]"),
    "ZeroInflatedPoisson": ("ZeroInflatedPoisson", "psi=psi[y], mu=mean[y]"),
    "ZeroInflatedNegativeBinomial": ("ZeroInflatedNegativeBinomial", "psi=psi[y], mu=mean[y], alpha=alpha[y]"),
    "HurdleLogNormal": ("HurdleLogNormal", "psi=psi[y], mu=log_mu[y], sigma=log_sigma[y]"),
    "HurdleGamma": ("HurdleGamma", "psi=psi[y], alpha=alpha[y], beta=alpha[y] / (mean[y])"),
    "spiked normal": (
        "NormalMixture",
        "w=w[y], mu=mu[y][:, None] * [0, 1], sigma=sigma[y][:, None] * [0, 1] + [{spike}, 0]",
    ),
    "Categorical": ("Categorical", "p=p[y]"),
}
#: What stands for a shape when its column is one of a multivariate normal.
KEEPING_CORRELATIONS = {
    **dict.fromkeys(["LogNormal", "Gamma"], "give the MvNormal observed=pm.math.log(x[columns])"),
    "NegativeBinomial": "give the MvNormal observed=pm.math.log1p(x[columns])",
    "StudentT": "write pm.MvStudentT in place of pm.MvNormal",
    "Normal": "give each label its own mu and chol in the MvNormal",
}


def declaration(variable: Variable, shape: str, n_labels: int, parent: Variable | None = None) -> str:
    """One column's distribution in each label. With a parent, its location moves with that column."""
    cells, stem = variable.cells, variable.stem
    distribution, arguments = _CALLS[shape]
    humps = 3 if shape == "three humps" else 2
    centre, wide = _scale(cells, 2)
    log_centre, log_wide = _scale(np.log(cells[cells > 0]) if cells.max() > 0 else np.zeros(1), 2)
    quantiles = [float(_number(one, cells.std())) for one in np.quantile(cells, np.linspace(0.15, 0.85, humps))]
    figures = {"centre": centre, "wide": wide, "narrow": _scale(cells)[1], "spike": _scale(cells, 1e-3)[1]}
    figures |= {"log_centre": log_centre, "log_wide": log_wide, "level_dim": variable.level_dim}
    sizes = {"humps": humps, "n_labels": n_labels, "n_levels": variable.column.n_levels or len(np.unique(cells))}

    lines = []
    if shape == "Categorical" and not variable.column.categorical:
        lines.append(f"# First make it a category: table = table.astype({{{variable.column.name!r}: 'category'}})")
    for parameter in dict.fromkeys(re.findall(r"(\w+)\[y\]", arguments) + ["nu"] * (shape == "StudentT")):
        prior = _PRIORS[parameter].format(name=repr(f"{stem}_{parameter}"), quantiles=quantiles, **figures, **sizes)
        lines.append(f"{parameter} = {prior}")
    arguments = arguments.format(**figures)
    if parent is not None:
        size = wide if re.search(r"\b(mu|centres)\[y\]", arguments) else "1"
        lines.append(f"effect = {_effect(variable, parent, size)}")
        for location, moved in _MOVED.items():
            arguments = arguments.replace(location, moved)
    arguments = arguments.replace("(mean[y])", "mean[y]")
    return "\n".join([*lines, f"pm.{distribution}({stem!r}, {arguments}, observed={variable.read})"])


_MOVED = {
    "mu[y],": "mu[y] + effect,",
    "mu[y][:, None]": "(mu[y] + effect)[:, None]",
    "mean[y]": "mean[y] * pm.math.exp(effect)",
    "centres[y]": "centres[y] + effect[:, None]",
    "p=p[y]": "logit_p=pm.math.log(p[y]) + effect",
}


def _effect(child: Variable, parent: Variable, size: str) -> str:
    dims = ["label", *(one.level_dim for one in (parent, child) if one.column.categorical)]
    prior = f"pm.Normal({f'{child.stem}_by_{parent.stem}'!r}, 0, {size}, dims={tuple(dims)!r})"
    if parent.column.categorical:
        return f"{prior}[y, {parent.read}]"
    return f"{prior}[y] * " + (f"({parent.standardised})[:, None]" if child.column.categorical else parent.standardised)


def joint_normal(variables: Sequence[Variable], log: str | None, by_label: bool, n_labels: int) -> str:
    """A multivariate normal of the columns or their logarithms, with the correlations shared or each label's own."""
    stem, size = f"{variables[0].stem}_etc", len(variables)
    observed = f"pm.math.{log}(x[columns])" if log else "x[columns]"
    scales = [_scale(getattr(np, log)(one.cells) if log else one.cells) for one in variables]
    centres, spreads = (", ".join(part) for part in zip(*scales, strict=True))
    prior = f"n={size}, eta=2, sd_dist=pm.HalfNormal.dist(1), store_in_trace=False)[0]"
    factor = [
        f"factor = pm.LKJCholeskyCov({f'{stem}_factor'!r}, {prior}",
        f"size = pm.LogNormal({f'{stem}_size'!r}, 0, 0.5, shape=({n_labels - 1}, {size}))  # against the first label",
        "chol = pm.math.concatenate([spread[None], size * spread])[:, :, None] * factor",
    ]
    if by_label:
        factor = [
            f"factors = [pm.LKJCholeskyCov(f{f'{stem}_{{k}}'!r}, {prior} for k in range({n_labels})]",
            "chol = spread[:, None] * pm.math.stack(factors)",
        ]
    return "\n".join(
        [
            f"columns = {[one.column.name for one in variables]!r}",
            f"spread = np.array([{spreads}])",
            f"mu = pm.Normal({f'{stem}_mu'!r}, [{centres}], 2 * spread, shape=({n_labels}, {size}))",
            *factor,
            f"pm.MvNormal({stem!r}, mu[y], chol=chol[y], observed={observed})",
        ]
    )


def added_to_score(stem: str, terms: Sequence[str], n_labels: int) -> str:
    """For `observed=y`, whose log odds are taken to be called `score`."""
    shape = len(terms) if n_labels == 2 else (len(terms), n_labels)
    return "\n".join(
        [
            f"terms = pm.math.stack([{', '.join(terms)}], axis=1)",
            f"score = score + terms @ pm.Normal({stem!r}, 0, 2, shape={shape})  # score is the logit_p of observed=y",
        ]
    )


def level_effect(variable: Variable, n_labels: int) -> str:
    dims = (variable.level_dim,) if n_labels == 2 else (variable.level_dim, "label")
    prior = f"pm.Normal({f'{variable.stem}_effect'!r}, 0, 2, dims={dims!r})"
    return f"score = score + {prior}[{variable.read}]  # score is the logit_p of observed=y"
