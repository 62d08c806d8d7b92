"""Class probabilities by Bayes' formula, and how sure they are."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import (
    by_position,
    has_index,
    in_order,
    numeric_cells,
    over_labels,
    over_rows,
    positions_of,
    prior_vector,
    truth_codes,
)
from ..errors import InputError, UnsupportedError, require_share, warn
from ..numerics import blocks, log_of, posterior_proba
from ..progress import track
from ..results import Result
from ..wording import listed
from .scores import DrawBlock, DrawSource, LabelShares

_BLOCK_NUMBERS = 2_000_000


class Prediction(Result):
    """Posterior-predictive class probabilities for some rows. Made by `Fit.predict`, `from_proba` or `from_likelihood`.

    Attributes
    ----------
    labels : tuple
        The labels, sorted.
    """

    labels: tuple[Any, ...]
    _index: pd.Index
    _log_density: np.ndarray
    _shares: LabelShares
    _source: DrawSource | None
    #: False if the rows came without an index, so that `_index` only numbers them.
    _indexed: bool

    def __init__(
        self,
        index: pd.Index,
        labels: tuple[Any, ...],
        log_density: np.ndarray,
        shares: LabelShares,
        source: DrawSource | None = None,
        indexed: bool = True,
    ) -> None:
        self._set(
            labels=labels, _index=index, _log_density=log_density, _shares=shares, _source=source, _indexed=indexed
        )

    @classmethod
    def from_proba(cls, frame: Any, *, class_prior: Any = None) -> Self:
        """Wrap another classifier's probabilities, so that the rules can decide on them.

        Parameters
        ----------
        frame : DataFrame
            One column per label, named after it. Each row sums to 1.
        class_prior : mapping, optional
            The label shares that the classifier was trained on. Likelihood ratios and a change of prior need them.
        """
        index, labels, proba = _label_table(frame, "probability")
        off = np.abs(proba.sum(axis=1) - 1) > 1e-3
        if off.any():
            raise InputError(
                f"The probabilities in row {listed(index[off][:1])} sum to {proba[off][0].sum():.6g}, not 1. "
                "Give one column for every label; for likelihoods use Prediction.from_likelihood."
            )
        prior = np.full(len(labels), 1 / len(labels)) if class_prior is None else prior_vector(class_prior, labels)
        if (prior == 0).any():
            raise InputError("class_prior gives a label no share, so its probabilities cannot have come from it.")
        prediction = cls(
            index,
            labels,
            log_of(proba) - np.log(prior),
            LabelShares(prior, known=class_prior is not None),
            None,
            has_index(frame),
        )
        prediction._set(_proba=proba / proba.sum(axis=1, keepdims=True))  # Spared the trip through logarithms.
        return prediction

    @classmethod
    def from_likelihood(cls, frame: Any, class_prior: Any) -> Self:
        """Apply Bayes' formula to likelihoods p(x | label), one column per label.

        Examples
        --------
        >>> likelihood = pd.DataFrame({"normal": [0.2], "abnormal": [0.4]})
        >>> prediction = bp.Prediction.from_likelihood(likelihood, {"normal": 0.9, "abnormal": 0.1})
        >>> round(prediction.proba.sel(label="abnormal").item(), 4)
        0.1818
        """
        index, labels, likelihood = _label_table(frame, "likelihood")
        shares = LabelShares(prior_vector(class_prior, labels), fixed=True)
        return cls(index, labels, log_of(likelihood), shares, None, has_index(frame))

    def with_class_prior(self, class_prior: Any) -> Self:
        """The same rows under other label shares, without scoring them again."""
        self._require_known_prior()
        shares = LabelShares(prior_vector(class_prior, self.labels), fixed=True)
        return type(self)(self._index, self.labels, self._log_density, shares, self._source, self._indexed)

    @property
    def proba(self) -> xr.DataArray:
        """P(label | x, D) over (row, label); NaN for a row that every label rules out."""
        return over_rows(self._proba, self._index, "proba", label=self.labels)

    @property
    def log_density(self) -> xr.DataArray:
        """log p(x | label, D) over (row, label). After `from_proba`, it is known only up to a constant per row."""
        self._require_known_prior()
        return over_rows(self._log_density, self._index, "log_density", label=self.labels)

    @property
    def class_prior(self) -> xr.DataArray:
        """The label shares behind `proba`."""
        self._require_known_prior()
        return over_labels(self._shares.mean, self.labels, "class_prior")

    @property
    def log_likelihood_ratio(self) -> xr.DataArray:
        """log p(x | second label) − log p(x | first label), for two labels."""
        if len(self.labels) != 2:
            raise InputError(f"A likelihood ratio needs two labels, not {len(self.labels)}. Use log_density.")
        first, second = self.log_density.values.T
        with np.errstate(invalid="ignore"):
            return over_rows(second - first, self._index, "log_likelihood_ratio")

    @property
    def likelihood_ratio(self) -> xr.DataArray:
        """p(x | second label) / p(x | first label), for two labels."""
        with np.errstate(over="ignore"):
            return over_rows(np.exp(self.log_likelihood_ratio.values), self._index, "likelihood_ratio")

    def interval(self, prob: float = 0.9) -> xr.DataArray:
        """Equal-tailed posterior intervals of the probabilities, over (row, label, ci_bound)."""
        require_share("prob", prob)
        bounds = np.empty((len(self), len(self.labels), 2))
        for block in self._draw_blocks("Intervals"):
            bounds[block.rows] = block.interval(prob)
        return over_rows(bounds, self._index, "interval", label=self.labels, ci_bound=("lower", "upper"))

    @cached_property
    def ess(self) -> xr.DataArray:
        """How many draws in effect carry each row (Kish's size of the weights p(x | θ))."""
        if "_ess" not in vars(self):
            for _ in self._draw_blocks("Effective draws"):
                pass
        return over_rows(vars(self)["_ess"], self._index, "ess")

    @cached_property
    def typicality(self) -> xr.DataArray:
        """Near 0 for a row unlike every label; under any label it falls below t with probability at most t."""
        if self._source is None:
            raise UnsupportedError("Typicality needs a density. Use a prediction from bp.fit or bp.known.")
        return over_rows(self._source.typicality(), self._index, "typicality")

    def to_pandas(self) -> pd.DataFrame:
        """The probabilities, one `p_<label>` column per label, under the input's index."""
        return pd.DataFrame(self._proba, index=self._index, columns=[f"p_{label}" for label in self.labels])

    def __len__(self) -> int:
        return len(self._index)

    @cached_property
    def _proba(self) -> np.ndarray:
        return posterior_proba(self._log_density, log_of(self._shares.mean))

    @property
    def _fingerprint(self) -> str:
        """What a calibration is tied to. Without their prior, probabilities are on another scale than likelihoods."""
        if self._source is not None:
            return self._source.fingerprint
        return "likelihoods" if self._shares.known else "probabilities without a prior"

    def _by_row(self, values: Any) -> Any:
        return values if self._indexed else by_position(values, len(self))

    def _truth_codes(self, truth: Any) -> np.ndarray:
        return truth_codes(self._by_row(truth), self._index, self.labels)

    @property
    def _has_draws(self) -> bool:
        return self._source is not None and self._source.n_draws > 0

    def _draw_blocks(self, description: str) -> Iterator[DrawBlock]:
        """Score the rows under every draw, a block at a time. The first pass warns of rows that few draws carry."""
        source = self._source
        if source is None or not source.n_draws:
            raise UnsupportedError(
                "Intervals, stability and regret need posterior draws, which plug-in estimates and other classifiers' "
                'probabilities lack. Use bp.fit with estimate="posterior".'
            )
        log_prior = log_of(self._shares.mean[None] if self._shares.draws is None else self._shares.draws())
        ess, few = np.empty(len(self)), np.zeros(len(self), dtype=bool)
        size = _BLOCK_NUMBERS // (source.n_draws * len(self.labels))
        for rows in track(blocks(len(self), size), description, show=source.show_progress):
            block = DrawBlock(rows, source.log_density_draws(rows), log_prior)
            ess[rows], few[rows] = block.ess, block.few_draws
            yield block
        first_pass = "_ess" not in vars(self)
        self._set(_ess=ess)
        if first_pass and few.any():
            warn(
                f"Few draws carry {few.sum():,} of {len(self):,} rows (ess down to {ess[few].min():.1f}), first row "
                f"{listed(self._index[few][:1])}. They lie far from the training rows, so their figures are rough, and "
                "their spread is the more cautious of the weighted and unweighted figures."
            )

    def _require_known_prior(self) -> None:
        if not self._shares.known:
            raise InputError(
                "These probabilities came without their class prior, so the likelihoods are unknown. "
                "Pass the classifier's training shares: Prediction.from_proba(frame, class_prior=...)."
            )

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        shares = ", ".join(f"{label} {share:.3g}" for label, share in zip(self.labels, self._shares.mean, strict=True))
        sentences = [f"Class prior: {shares}"] if self._shares.known else []
        return f"Prediction for {len(self):,} rows", sentences, self.to_pandas()


def _label_table(frame: Any, what: str) -> tuple[pd.Index, tuple[Any, ...], np.ndarray]:
    """A table with a column per label, as its index, its sorted labels and its numbers in that order."""
    try:
        table = frame.to_pandas() if hasattr(frame, "to_pandas") else pd.DataFrame(frame)
    except ValueError as error:
        raise InputError(f"Expected a table with one {what} column per label: {error}.") from None
    labels = in_order(table.columns) if table.ndim == 2 else ()
    if len(labels) < 2 or len(labels) < table.shape[1]:
        raise InputError(f"Expected one {what} column for each of at least two labels, named after it.")
    order = np.argsort(positions_of(table.columns, labels))
    values = np.column_stack([numeric_cells(table.iloc[:, at], str(table.columns[at])) for at in order])
    bad = ~(values >= 0).all(axis=1)
    if bad.any():
        raise InputError(f"Row {listed(table.index[bad][:1])} has a missing or negative {what}. Correct it or drop it.")
    return table.index, labels, values
