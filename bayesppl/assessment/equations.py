"""Writing x'·quadratic·x + linear·x + constant = 0 for people."""

import math
from dataclasses import dataclass

import numpy as np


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
            sign = (" - " if coefficient < 0 else " + ") if text else "-" * int(coefficient < 0)
            text += sign + (name if name and size == "1" else f"{size} {name}".rstrip())
    return text or "0"
