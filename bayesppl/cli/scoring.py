"""How a command scores a file's rows: joined by --per, and under any class prior that its columns hold."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from ..data import find_column, positions_of
from ..errors import InputError
from ..fitting import Fit
from ..prediction import Prediction
from ..wording import listed
from .arguments import prior_columns_of, split_names
from .tables import LaterTable


@dataclass(frozen=True)
class Scoring:
    per: str | None = None
    #: The column that holds each label's share, where every row has a prior of its own.
    prior_columns: dict[str, str] | None = None
    #: As they were typed: repeated, or separated by commas.
    without: tuple[str, ...] = ()

    @classmethod
    def of(cls, per: str | None, class_prior: list[str] | None, without: list[str] | None) -> Self:
        return cls(per, prior_columns_of(class_prior), tuple(without or ()))

    def left_out(self, fit: Fit) -> list[str]:
        return split_names(self.without, fit.features)

    def columns_in(self, table: LaterTable) -> list[str]:
        """Have the table read the prior's columns. Returns the other columns that scoring needs."""
        table.use_amounts(list((self.prior_columns or {}).values()), "--class-prior column")
        return [] if self.per is None else [table.file.find(self.per, "--per column")]

    def predict(self, fit: Fit, frame: pd.DataFrame, *, all_draws: bool = False) -> Prediction:
        """The feed is not checked, since these rows may be only a block of it."""
        prior, without = self._prior(fit, frame), self.left_out(fit)
        return fit.predict(
            frame, class_prior=prior, without=without, per=self.per, all_draws=all_draws, check_feed=False
        )

    def _prior(self, fit: Fit, frame: pd.DataFrame) -> pd.DataFrame | None:
        if self.prior_columns is None:
            return None
        named = positions_of(self.prior_columns, fit.labels)
        others = [label for at, label in enumerate(fit.labels) if at not in named]
        if (named < 0).any() or len(others) > 1:
            raise InputError(
                f"--class-prior names {listed(self.prior_columns)}, but the labels are {listed(fit.labels)}. Give a "
                "column for each of them, or for all but one, which then gets the rest."
            )
        prior = pd.DataFrame(
            {label: frame[find_column(frame.columns, name)] for label, name in self.prior_columns.items()}
        )
        rest = (1 - prior.sum(axis=1, skipna=False)).clip(lower=0)
        return prior.assign(**{str(label): rest for label in others})
