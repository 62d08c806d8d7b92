"""Fitting on some rows of a table and deciding others, with nothing learned from those others."""

import re
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data.frames import by_position, find_column, has_index
from ..data.labels import aligned, as_coordinate, distinct_labels, prior_vector, require_classes
from ..data.layout import Rows
from ..data.screening import unusable_columns
from ..decisions.minimax import Minimax
from ..decisions.neyman_pearson import NeymanPearson
from ..decisions.rule import Rule
from ..densities.contract import Density, Options
from ..errors import BayesWarning, InputError, listed, require_choice, warn
from ..fitting.record import train
from ..fitting.result import Fit
from ..fitting.training import checked_options, labelled_frame, layout_of
from .outcome import Fold, Outcome
from .splits import Split, stratified

#: With fewer held-out rows of a label, a minimax rule would balance noise.
_FEWEST_FOR_MINIMAX = 10


@dataclass(frozen=True, eq=False)
class Experiment:
    density: Density
    frame: pd.DataFrame
    target: str
    labels: tuple[Any, ...]
    y: np.ndarray
    #: The candidate columns. Their kinds and levels are found again in each training part.
    features: tuple[str, ...]
    #: Codes from 0; rows with one code stay on one side of every split.
    groups: np.ndarray | None
    class_prior: np.ndarray | None
    options: Options

    @classmethod
    def of(cls, density: Density, data: Any, target: Any, groups: Any, fit_options: dict[str, Any]) -> Self:
        settings = dict(fit_options)
        for name in settings:
            require_choice("An option of fit", name, ["features", "class_prior", *(f.name for f in fields(Options))])
        features, class_prior = settings.pop("features", None), settings.pop("class_prior", None)
        if settings.get("seed") is None:
            settings["seed"] = 0
        options = checked_options(density, **settings)
        frame, target = labelled_frame(data, target)
        labels, y = distinct_labels(frame[target])
        require_classes(target, labels, len(y), str(frame[target].dtype))
        candidates, groups = frame, groups if has_index(data) else by_position(groups, len(frame))
        if groups is not None and np.ndim(groups) == 0:
            name = find_column(frame.columns, groups, "groups column")
            if name == target:
                raise InputError(f"groups is the target {target!r}, so no fold would know its test rows' label.")
            groups, candidates = frame[name], frame.drop(columns=name) if features is None else frame
        layout = layout_of(density, candidates, target, features, labels)
        layout.encode(frame, training=True)  # Refuse a bad cell now, not after several slow fits.
        return cls(
            density,
            frame,
            target,
            labels,
            y,
            _candidate_columns(density, candidates, target, features),
            None if groups is None else _group_codes(groups, frame.index),
            None if class_prior is None else prior_vector(class_prior, labels),
            options,
        )

    def rows(self, positions: np.ndarray) -> Rows:
        part = self.frame.iloc[positions]
        layout = layout_of(self.density, part, self.target, self.features, self.labels)
        return Rows(layout, layout.encode(part, training=True), self.y[positions])

    def fit(self, rows: Rows) -> Fit:
        try:
            return Fit(train(self.density, rows, replace(self.options, progress=False), self.class_prior))._announced()
        except InputError as error:
            if len(rows) == len(self.y):
                raise
            raise InputError(f"Fitting a fold's {len(rows):,} of the {len(self.y):,} rows failed. {error}") from None

    def run(self, split: Split, rule: Rule, calibration: str | None) -> tuple[Outcome, Fold]:
        """Fit, calibrate by "held-out" or "model" if at all, and decide the test rows."""
        training, test = split
        if calibration == "held-out":
            parts = self.calibration_split(training, rule)
            assert parts is not None
            fit, held = self.fit(self.rows(parts[0])), self.frame.iloc[parts[1]]
            rule = rule.calibrate(fit.predict(held), as_coordinate(self.labels)[self.y[parts[1]]], data=held)
        else:
            fit = self.fit(self.rows(training))
            rule = rule.calibrate_from_model(fit, seed=self.options.seed)
        judged = self.frame.iloc[test]
        decision = rule.decide(fit.predict(judged), judged)
        return Outcome.of(rule, decision, self.y[test], test), Fold(test, fit, rule, decision)

    def calibration_split(self, training: np.ndarray, rule: Rule) -> Split | None:
        """Hold out a third of the training rows, or a half or two thirds if the rule needs it; else None."""
        y, groups = self.y[training], None if self.groups is None else self.groups[training]
        n_units = len(y) if groups is None else len(np.unique(groups))
        for n_parts, held_parts in ((3, 1), (2, 1), (3, 2)):
            if n_parts <= n_units:
                held = stratified(y, n_parts, groups, self.options.seed).fold_of < held_parts
                if not held.all() and (np.bincount(y[held], minlength=len(self.labels)) >= self.needs(rule)).all():
                    return training[~held], training[held]
        return None

    def needs(self, rule: Rule) -> np.ndarray:
        """How many held-out rows of each label the rule's calibration takes."""
        inner = rule._inner
        needed = np.full(len(self.labels), _FEWEST_FOR_MINIMAX if isinstance(inner, Minimax) else 0)
        if isinstance(inner, NeymanPearson):
            needed[inner._null_position(self.labels)] = inner._fewest_held_out
        return needed


def _candidate_columns(density: Density, frame: pd.DataFrame, target: str, features: Any) -> tuple[str, ...]:
    if features is not None:
        return (features,) if isinstance(features, str) else tuple(features)
    others = frame.drop(columns=target)
    left_out = unusable_columns(others) if density._screens_columns else {}
    return tuple(name for name in others.columns if name not in left_out)


def _group_codes(groups: Any, index: pd.Index) -> np.ndarray:
    cells = aligned(groups, index, "groups")
    if cells.ndim != 1:
        raise InputError("groups is a table; pass one column, or its name.")
    codes = pd.factorize(cells, sort=True)[0]
    if (codes < 0).any():
        raise InputError(
            f"groups is missing in {(codes < 0).sum():,} rows, first at row {listed(index[codes < 0][:1])}. "
            "Give every row a group."
        )
    return codes


class each_warning_once:
    """Hold back warnings, then give the first of each kind: folds repeat them with other numbers.

    Under `contextlib.contextmanager`, they would point at contextlib and not at the user's line.
    """

    def __enter__(self) -> None:
        self._catching = warnings.catch_warnings(record=True, action="always", category=BayesWarning)
        self._caught = self._catching.__enter__()

    def __exit__(self, error_type: Any, *details: Any) -> None:
        self._catching.__exit__(error_type, *details)
        kinds: dict[str, list[warnings.WarningMessage]] = {}
        for warning in self._caught if error_type is None else ():
            # Its first clause, up to any figure or listed value, tells what a warning is about.
            kinds.setdefault(re.split(r"\s\d|\. | holds ", str(warning.message))[0], []).append(warning)
        for first, *others in kinds.values():
            if first.category is BayesWarning:
                differing = {str(other.message) for other in others} - {str(first.message)}
                warn(str(first.message) + " Other folds gave similar warnings." * bool(differing))
            else:
                warnings.warn_explicit(first.message, first.category, first.filename, first.lineno)
