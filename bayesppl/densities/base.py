"""What a family provides: a `Density` that gets a posterior, and that `Posterior`.

Rows arrive as a float64 (row, column) array in either memory order, possibly read-only. A categorical cell is its
level's code. NaN is a missing cell, to be integrated out. A row's answer never depends on the other rows.
"""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from ..data import Column, Layout, Rows
from ..errors import InputError, UnsupportedError
from ..notices import Notice
from ..storage import Saved, State
from ..wording import listed, spelled


@dataclass(frozen=True)
class SampleKwargs:
    """The user's arguments for `pm.sample`, once they are checked."""

    arguments: Annotated[dict[str, Any], Saved("arguments")]


@dataclass(frozen=True)
class Options:
    estimate: Annotated[str, Saved("estimate")] = "posterior"
    #: "auto", "nuts", or "given" where the draws were made elsewhere.
    sampler: Annotated[str, Saved("sampler")] = "auto"
    draws: Annotated[int, Saved("draws")] = 1000
    tune: Annotated[int, Saved("tune")] = 1000
    chains: Annotated[int, Saved("chains")] = 4
    seed: Annotated[int, Saved("seed")] = 0
    progress: Annotated[bool, Saved("progress")] = True
    sample_kwargs: Annotated[SampleKwargs | None, Saved("sample_kwargs", SampleKwargs)] = None
    #: Whether held-out rows may correct the probabilities that rules act on.
    correct: Annotated[bool, Saved("correct")] = True

    @property
    def corrects(self) -> bool:
        return self.correct and self.estimate == "posterior"

    @property
    def sampler_arguments(self) -> dict[str, Any]:
        """A copy, since `pm.sample` edits the dictionaries that it is given."""
        return {} if self.sample_kwargs is None else deepcopy(self.sample_kwargs.arguments)

    @property
    def draw_shape(self) -> tuple[int, int] | None:
        return (self.chains, self.draws) if self.estimate == "posterior" else None


class Statistics(ABC):
    """Sufficient statistics, whose size does not grow with the rows behind them."""

    @abstractmethod
    def merged(self, other: Self) -> Self:
        """The statistics of both sets of rows, which share a layout."""

    @abstractmethod
    def widened(self, layout: Layout, wider: Layout) -> Self:
        """The same statistics under a layout with more labels or levels."""


class Cached:
    """Anything slow to make is a `cached_property`, which pickling drops."""

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}


class Posterior(Cached, ABC):
    """The class densities after training. What else they can do, they say with the protocols in `capabilities`."""

    layout: Layout
    #: (chains, draws); None without draws, and (1, 1) where the parameters are known.
    draw_shape: tuple[int, int] | None = None
    #: How many rows of each label can be simulated and scored in a few seconds. This is the most that any job needs.
    affordable_rows: int = 200_000
    #: False if only P(label | x) is modelled. `log_density` then lacks log p(x), which all labels share.
    has_density: bool = True
    #: False if no cell of a row is modelled, so that seeing the row says nothing about θ.
    weighs_draws: bool = True
    #: What the draws are. Only those of a posterior can be reweighted to leave a row out.
    kind_of_draws: Literal["posterior", "approximate", "bootstrap"] = "posterior"
    #: True if no chain made the draws, so that the first few stand for all.
    independent_draws: bool = False

    @abstractmethod
    def log_density(self, values: np.ndarray) -> np.ndarray:
        """log p(x | label, D) as (row, label), for any number of rows in bounded memory. 0 if nothing is observed."""

    def details(self) -> dict[str, Any]:
        """What the family chose or learned, for people: a bandwidth, `kinds`, `edges`, `members`."""
        return {}

    @property
    def n_draws(self) -> int:
        return 0 if self.draw_shape is None else self.draw_shape[0] * self.draw_shape[1]

    def spaced_draws(self, most: int) -> np.ndarray:
        """The positions of at most so many draws, evenly spaced."""
        return np.linspace(0, self.n_draws, min(most, self.n_draws), endpoint=False).astype(np.int64)

    @property
    def draw_order(self) -> np.ndarray:
        """The order in which intervals, stability and regret take the draws."""
        return np.arange(self.n_draws) if self.independent_draws else spread_order(self.n_draws)


def spread_order(n_draws: int) -> np.ndarray:
    """By multiples of the golden ratio, so that the first few, however many, are spread evenly over the chains."""
    return np.argsort(np.arange(n_draws) * (np.sqrt(5) - 1) / 2 % 1, kind="stable")


@dataclass(frozen=True)
class Density(ABC):
    """A family and its settings. Subclasses are frozen dataclasses that check their own arguments.

    Users hold these, so the methods are private. Other packages call them through the functions in `families`.
    """

    #: The family on the command line and in saved files.
    name: ClassVar[str]
    #: Whether `estimate="mle"` and `"unbiased"` exist.
    _has_plug_ins: ClassVar[bool] = False
    #: Whether `sampler="nuts"` exists.
    _has_model: ClassVar[bool] = False
    _numeric_only: ClassVar[bool] = False
    #: Whether identifiers, dates and free text are left out before `_columns` sees them.
    _screens_columns: ClassVar[bool] = True
    #: Whether `--model NAME` can build it.
    _in_the_shell: ClassVar[bool] = True
    #: False if it is known before training that no rows can be simulated.
    _may_simulate: ClassVar[bool] = True
    #: False if it is handed missing cells as they are, to read or to refuse.
    _integrates_gaps: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @abstractmethod
    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        """Train. A label in the layout may have no rows, as in a fold."""

    @property
    def _point_estimates(self) -> tuple[str, ...]:
        return ("mle", "unbiased") if self._has_plug_ins else ()

    def _with_draws(self, idata: Any) -> "Density":
        """A density whose training takes these draws."""
        raise UnsupportedError(f"{self!r} makes its own draws. idata is for a function under @bp.density.")

    def _label_learner(self, rows: Rows, options: Options) -> Any:
        """A `LabelLearner` of rows whose true labels are unknown."""
        raise UnsupportedError(
            f"{self!r} cannot learn from labels that are missing or may be wrong. bp.Gaussian, bp.NaiveBayes and "
            "declared densities can. Or take the labels as they are, with "
            f"{spelled('unlabelled="drop" and no mislabelled=', '--unlabelled drop and no --mislabelled')}."
        )

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        """Undo `Saveable.state`. `rows` are the training rows, and empty if the posterior has statistics."""
        raise UnsupportedError(f"A fit of {self!r} cannot be loaded.")

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        """Which of the candidate columns the density uses, and whether each is numeric or categorical."""
        columns = tuple(Column.of(frame[name]) for name in frame.columns)
        if not self._numeric_only:
            return columns
        if text := [column.name for column in columns if column.levels not in (None, (False, True), (0,), (1,))]:
            raise InputError(
                f"{type(self).__name__} takes numeric columns, but {listed(text)} hold categories. Leave them out "
                f"with {spelled('features=', '--drop')}, or use a family for mixed columns: "
                f"{spelled('bp.NaiveBayes, bp.TAN or bp.Auto', '--model naive-bayes, tan or auto')}."
            )
        return tuple(Column(column.name, integer=column.integer) for column in columns)

    def _named_columns(self) -> frozenset[str]:
        """Those that it is to be offered whatever they hold."""
        return frozenset()

    def _class_prior_doubts(self) -> tuple[Notice, ...]:
        """Reasons why a fixed class prior would mislead."""
        return ()

    def _settings(self) -> dict[str, Any]:
        """The arguments as JSON can hold them, under their public names, which no release may change."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    def _takes_sparse(self) -> bool:
        """Whether its statistics and its posterior take a `csr_array` of numeric columns in place of an array."""
        return False

    def _declared_parts(self) -> tuple["Density", ...]:
        """The user's own functions inside this density, which a file cannot hold."""
        return ()


@dataclass(frozen=True)
class SummarisedDensity(Density):
    """A family that trains from sufficient statistics alone, so it updates cheaply and fits beyond memory."""

    @abstractmethod
    def _statistics(self, rows: Rows) -> Statistics:
        """Any part of the training rows; it may be empty, or lack labels and levels."""

    @abstractmethod
    def _posterior_from(self, statistics: Statistics, layout: Layout, options: Options) -> Posterior: ...

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        return self._posterior_from(self._statistics(rows), rows.layout, options)


#: Every family that has been defined, by its name.
FAMILIES: dict[str, type[Density]] = {}
