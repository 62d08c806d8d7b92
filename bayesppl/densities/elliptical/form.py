"""Which elliptical model is meant, and whether NUTS can take it."""

from dataclasses import dataclass

import numpy as np

from ...errors import InputError, require_memory
from ..contract import Options

_MOST_PARAMETERS = 10_000
#: Roughly the multiplications in one gradient, of which a default fit takes some hundred thousand.
_MOST_WORK = 50_000_000
_WORK_PER_ROW = 30


@dataclass(frozen=True)
class Form:
    #: How many normal components a label has; None for one Student-t.
    components: int | None = None
    #: Independent columns, which only a Student-t has.
    diagonal: bool = False

    @property
    def parts(self) -> int:
        return self.components or 1

    @property
    def dims(self) -> tuple[str, ...]:
        """What tells one component from another."""
        return ("label",) if self.components is None else ("label", "component")

    def free_parameters(self, n_labels: int, width: int) -> int:
        return n_labels * self.parts * (1 + 2 * width + (0 if self.diagonal else width * (width - 1) // 2))

    def require_feasible(self, values: np.ndarray, n_labels: int, options: Options) -> None:
        n_rows, width = values.shape
        remedy = (
            "Use fewer columns or rows, "
            + ("" if self.diagonal else 'bp.StudentT(covariance="diagonal"), ')
            + "or a family that needs no sampling: bp.Gaussian or bp.Parzen."
        )
        if width == 0:
            raise InputError("No column varies among the training rows, so there is no density to learn. Add one.")
        if (count := self.free_parameters(n_labels, width)) > _MOST_PARAMETERS:
            raise InputError(
                f"{n_labels:,} labels and {width:,} columns make {count:,} parameters, over the limit of "
                f"{_MOST_PARAMETERS:,} for NUTS. {remedy}"
            )
        work = self.parts * n_rows * (_WORK_PER_ROW * width / 3 if self.diagonal else _WORK_PER_ROW + width**2)
        if work > _MOST_WORK:
            raise InputError(
                f"{n_rows:,} rows are too many for NUTS on this model of {width:,} columns; the limit is "
                f"{int(n_rows * _MOST_WORK / work):,}. {remedy}"
            )
        patterns = 1 if self.diagonal else len(np.unique(np.packbits(np.isnan(values), axis=1), axis=0))
        if self.parts * patterns * width**3 > _MOST_WORK:
            raise InputError(
                f"{patterns:,} patterns of missing cells are too many for NUTS on {width:,} columns; the limit is "
                f"{_MOST_WORK // (self.parts * width**3):,}. {remedy}"
            )
        require_memory(10 * count * options.chains * options.draws, "The draws", "Fit with fewer draws or chains.")
