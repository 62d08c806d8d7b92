"""Class probabilities by Bayes' formula, and how sure they are."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ..data import (
    UserTable,
    aligned,
    as_frame,
    has_index,
    in_order,
    is_prior_by_row,
    numeric_cells,
    over_labels,
    over_rows,
    positions_of,
    prior_vector,
)
from ..errors import InputError, UnsupportedError, require_share
from ..notices import Notice
from ..numerics import log_of, posterior_proba
from ..results import Result
from ..wording import counted, listed, with_shares
from .intervals import tally_intervals
from .scores import DrawSource, LabelShares, Scores


class Prediction(Result):
    """Posterior-predictive class probabilities for some rows. Made by `Fit.predict`, `from_proba` or `from_likelihood`.

    Square brackets choose rows without scoring them again: `prediction[:100]`, a list of positions, or a mask.

    Attributes
    ----------
    labels : tuple
        The labels, in order.
    """

    labels: tuple[Any, ...]
    _scores: Scores
    _notices: tuple[Notice, ...]
    _corrected: Self | None

    def __init__(
        self,
        table: UserTable,
        labels: tuple[Any, ...],
        log_density: np.ndarray,
        shares: LabelShares,
        source: DrawSource | None = None,
        *,
        notices: Iterable[Notice] = (),
        all_draws: bool = False,
        relative: bool = False,
        check_feed: bool = False,
    ) -> None:
        scores = Scores(table, labels, log_density, shares, source, all_draws, relative, check_feed=check_feed)
        self._set(labels=labels, _scores=scores, _notices=tuple(notices))

    @classmethod
    def from_proba(cls, frame: Any, *, class_prior: Any = None) -> Self:
        """Wrap another classifier's probabilities, so that the rules can decide on them.

        Parameters
        ----------
        frame : DataFrame
            One column per label, named after it. Each row sums to 1.
        class_prior : mapping, optional
            The label shares that the classifier was trained on. Likelihood ratios and a change of prior need them.

        Returns
        -------
        Prediction
            Over (row, label). It has no draws, and so no intervals.

        Raises
        ------
        InputError
            If a probability is missing or negative, or a row does not sum to 1.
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
        shares = LabelShares(prior, known=class_prior is not None)
        table = UserTable.without_columns(index, has_index(frame))
        prediction = cls(table, labels, log_of(proba) - np.log(prior), shares, relative=True)
        vars(scores_of(prediction))["proba"] = proba / proba.sum(axis=1, keepdims=True)  # Spared the logarithms.
        return prediction

    @classmethod
    def from_likelihood(cls, frame: Any, class_prior: Any) -> Self:
        """Apply Bayes' formula to likelihoods that were worked out elsewhere.

        Parameters
        ----------
        frame : DataFrame
            p(x | label), in one column per label, named after it.
        class_prior : mapping
            `{label: share}`.

        Returns
        -------
        Prediction
            Over (row, label). It has no draws, and so no intervals.

        Raises
        ------
        InputError
            If a likelihood is missing or negative, or the prior does not match the labels.

        Examples
        --------
        >>> likelihood = pd.DataFrame({"normal": [0.2], "abnormal": [0.4]})
        >>> prediction = bp.Prediction.from_likelihood(likelihood, {"normal": 0.9, "abnormal": 0.1})
        >>> round(prediction.proba.sel(label="abnormal").item(), 4)
        0.1818
        """
        index, labels, likelihood = _label_table(frame, "likelihood")
        shares = LabelShares(prior_vector(class_prior, labels), fixed=True)
        return cls(UserTable.without_columns(index, has_index(frame)), labels, log_of(likelihood), shares)

    def with_class_prior(self, class_prior: Any) -> Self:
        """The same rows under other label shares, without scoring them again.

        Parameters
        ----------
        class_prior : mapping or DataFrame
            `{label: share}`, or a prior for each row, in one column per label.

        Returns
        -------
        Prediction

        Raises
        ------
        InputError
            If the prior does not match the labels, or `from_proba` was not told the old one.
        """
        self._require_known_prior()
        return self._with_scores(replace(self._scores, shares=_stated_shares(class_prior, self._scores)))

    @property
    def corrected(self) -> Self:
        """The prediction that rules act on: under the fit's `correction`, or this very one if it has none."""
        if "_corrected" not in vars(self):
            scores = self._scores.corrected()
            self._set(_corrected=None if scores is self._scores else self._with_scores(scores))
        return self if self._corrected is None else self._corrected

    @property
    def notices(self) -> tuple[Notice, ...]:
        """What scoring warned of. A notice of rows far from the training data is added once the draws are scored."""
        return self._notices + self._scores.far_rows

    @property
    def proba(self) -> xr.DataArray:
        """P(label | x, D) over (row, label); NaN for a row that every label rules out."""
        return over_rows(self._scores.proba, self._scores.index, "proba", label=self.labels)

    @property
    def log_density(self) -> xr.DataArray:
        """log p(x | label, D) over (row, label). After `from_proba`, it is known only up to a constant per row."""
        self._require_density()
        return over_rows(self._scores.log_density, self._scores.index, "log_density", label=self.labels)

    @property
    def log_evidence(self) -> xr.DataArray:
        """log p(x) over `row`: the class densities mixed under the class prior. It is 0 where nothing was observed."""
        if self._scores.relative or self._scores.subjects is not None:
            raise UnsupportedError(
                "p(x) is unknown for another classifier's probabilities, and for rows that per= has joined. Predict "
                "single rows with a fit, or use Prediction.from_likelihood."
            )
        self._require_density()
        mixed = special.logsumexp(self._scores.model_log_density + self._scores.shares.log_prior, axis=1)
        return over_rows(mixed, self._scores.index, "log_evidence")

    @property
    def class_prior(self) -> xr.DataArray:
        """The label shares behind `proba`, over `label`; or over (row, label) where each row has its own."""
        self._require_known_prior()
        if (by_row := self._scores.shares.by_row) is not None:
            return over_rows(by_row, self._scores.index, "class_prior", label=self.labels)
        return over_labels(self._scores.shares.mean, self.labels, "class_prior")

    @property
    def log_likelihood_ratio(self) -> xr.DataArray:
        """log p(x | second label) − log p(x | first label) over `row`, for two labels."""
        if len(self.labels) != 2:
            raise InputError(f"A likelihood ratio needs two labels, not {len(self.labels)}. Use log_density.")
        self._require_known_prior()
        first, second = self._scores.log_density.T
        with np.errstate(invalid="ignore"):
            return over_rows(second - first, self._scores.index, "log_likelihood_ratio")

    @property
    def likelihood_ratio(self) -> xr.DataArray:
        """p(x | second label) / p(x | first label) over `row`, for two labels."""
        with np.errstate(over="ignore"):
            return over_rows(np.exp(self.log_likelihood_ratio.values), self._scores.index, "likelihood_ratio")

    def interval(self, prob: float = 0.9) -> xr.DataArray:
        """Equal-tailed posterior intervals of the probabilities.

        Each draw is weighted by p(x | θ). Where few draws carry the weight, the unweighted interval is covered too.
        A row takes draws until its ends are within 0.02 of those under all, unless `predict` was given `all_draws`.

        Parameters
        ----------
        prob : float
            The probability that each interval holds.

        Returns
        -------
        DataArray (row, label, ci_bound)

        Raises
        ------
        InputError
            If `prob` is not between 0 and 1.
        UnsupportedError
            If there are no posterior draws.
        """
        require_share("prob", prob)
        bounds = np.empty((len(self), len(self.labels), 2))
        self._scores.gather_draws(partial(tally_intervals, bounds, prob), "Intervals")
        return over_rows(bounds, self._scores.index, "interval", label=self.labels, ci_bound=("lower", "upper"))

    @property
    def ess(self) -> xr.DataArray:
        """Over `row`, the effective number among all draws: 1 / Σw², for weights w in proportion to p(x | θ)."""
        return over_rows(self._scores.ess, self._scores.index, "ess")

    @cached_property
    def typicality(self) -> xr.DataArray:
        """Over `row`: near 0 if unlike every label. Under any label, it is below t at most t of the time."""
        if self._scores.source is None:
            raise UnsupportedError("Typicality needs a density. Use a prediction from bp.fit or bp.known.")
        return over_rows(self._scores.source.typicality(), self._scores.index, "typicality")

    def to_pandas(self) -> pd.DataFrame:
        """The probabilities as a table.

        Returns
        -------
        DataFrame
            One `p_<label>` column per label, under the input's index. A corrected prediction adds the model's own, as
            `model_p_<label>`.
        """
        scores = self._scores
        return pd.DataFrame(
            probability_columns(self.labels, scores.proba, scores.uncorrected, scores.shares.log_prior), scores.index
        )

    def __len__(self) -> int:
        return len(self._scores.index)

    def __getitem__(self, rows: Any) -> Self:
        return self._with_scores(self._scores.take(self._scores.positions(rows)))

    #: Square brackets alone would make Python loop over the rows, one small result at a time.
    __iter__ = None

    def _with_scores(self, scores: Scores) -> Self:
        other = object.__new__(type(self))
        other._set(labels=self.labels, _scores=scores, _notices=self._notices)
        return other

    def _require_density(self) -> None:
        self._require_known_prior()
        if (modelled := self._scores.modelled) is not None and not modelled.has_density:
            raise UnsupportedError(
                "This fit declares only P(label | x), as a classifier or observed=y does, so it has no density of the "
                "features. Use proba or log_likelihood_ratio."
            )

    def _require_known_prior(self) -> None:
        if not self._scores.shares.known:
            raise InputError(
                "These probabilities came without their class prior, so the likelihoods are unknown. "
                "Pass the classifier's training shares: Prediction.from_proba(frame, class_prior=...)."
            )

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        shares = self._scores.shares
        prior = "Class prior" if shares.by_row is None else "Mean of the rows' class priors"
        sentences = [f"{prior}: {with_shares(self.labels, shares.mean)}"] if shares.known else []
        if self.corrected is not self:
            sentences.append("These are the model's own probabilities. Rules act on those of .corrected.")
        return (
            f"Prediction for {counted(len(self), 'row' if self._scores.subjects is None else 'subject')}",
            sentences,
            self.to_pandas(),
        )


def scores_of(prediction: Any) -> Scores:
    if not isinstance(prediction, Prediction):
        raise InputError(
            f"This takes a Prediction, not a {type(prediction).__name__}. Use fit.predict(rows), or "
            "bp.Prediction.from_proba(frame) for another classifier's probabilities."
        )
    return prediction._scores


def acted_on(prediction: Any) -> Prediction:
    """Its `corrected`, once it is known to be a prediction."""
    scores_of(prediction)
    return prediction.corrected


def as_it_came(prediction: Prediction) -> Prediction:
    """For saying what happened to some rows, even if their feed was broken."""
    scores = scores_of(prediction)
    return prediction._with_scores(replace(scores, check_feed=False)) if scores.check_feed else prediction


def probability_columns(
    labels: tuple[Any, ...], proba: np.ndarray, uncorrected: np.ndarray | None, log_prior: np.ndarray
) -> dict[str, np.ndarray]:
    """For a result's table. `uncorrected` are the model's own log densities, if `proba` is corrected."""
    tables = {"p": proba} if uncorrected is None else {"p": proba, "model_p": posterior_proba(uncorrected, log_prior)}
    return {f"{kind}_{label}": table[:, at] for kind, table in tables.items() for at, label in enumerate(labels)}


def _stated_shares(class_prior: Any, scores: Scores) -> LabelShares:
    if not is_prior_by_row(class_prior):
        return LabelShares(prior_vector(class_prior, scores.labels), fixed=True)
    if isinstance(class_prior, xr.DataArray):
        class_prior = class_prior.transpose(..., "label").to_pandas()
    given = scores.table.by_row(class_prior)
    frame = as_frame(given)
    if not isinstance(given, pd.DataFrame) and len(frame) == len(scores.index):
        frame.index = scores.index
    positions = positions_of(frame.columns, scores.labels)
    if sorted(positions) != list(range(len(scores.labels))):
        raise InputError(
            f"class_prior has the columns {listed(frame.columns)}, but the labels are {listed(scores.labels)}. Give "
            "it one column for each label, named after it."
        )
    frame = aligned(frame, scores.index, "class_prior")
    shares = np.column_stack([numeric_cells(frame[name], name) for name in frame.columns[np.argsort(positions)]])
    # The slack is that of shares which a file holds to three decimals.
    if (bad := ~((shares >= 0).all(axis=1) & (np.abs(shares.sum(axis=1) - 1) <= 5e-4 * len(positions)))).any():
        raise InputError(
            f"class_prior is {listed(shares[bad][0])} at row {listed(scores.index[bad][:1])}, and is invalid in "
            f"{bad.sum():,} of {len(bad):,} rows. A row's shares lie between 0 and 1 and sum to 1."
        )
    shares /= shares.sum(axis=1, keepdims=True)
    return LabelShares(shares.mean(axis=0) if len(shares) else scores.shares.mean, by_row=shares)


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
