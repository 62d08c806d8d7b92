"""What every rule shares: deciding, calibrating and saving; and what the other packages may ask of one."""

import copy
import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd

from ..data import Mislabelling, RowOptions, UnlabelledRows, UserTable, positions_of
from ..errors import InputError, UnsupportedError, require_count
from ..notices import CalibrationWarning, Notice, notify, noting
from ..prediction import LabelledSample, Prediction, Scores, acted_on, as_it_came, scores_of
from ..results import Result
from ..storage import RULE_FORMAT, PathLike, State, import_submodules, json_checksum, replacing
from ..wording import listed, spelled
from .calibration import Calibration, CalibrationRows, Simulation, Simulator
from .capacity import charges_of
from .decision import NO_ACTION, REASONS, Choice, Decision
from .description import Description
from .label_shares import OwnShares
from .loss import LabelLosses, Loss, loss_state, restored_loss
from .mislabelled_calibration import by_true_labels
from .risk import conditional_risk, least_risky
from .selected_calibration import by_chance_of_label, selected_in_training, selection_figures
from .selection import Selection, letting_in, selection_in, tell_of_unlabelled
from .stability import BayesAction


@dataclass(frozen=True)
class CalibratedOnTrainingRows(Notice):
    share: float
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"{self.share:.0%} of the calibration rows repeat training rows, which the fit scores too well, so the "
            "rule's promise does not hold. Calibrate on rows that were held out from the fit."
        )


class Rule(Result):
    """A way to turn predictions into actions. Rules never randomise, and ties go to the first action.

    A subclass keeps each argument of its constructor under the same name, and overrides `_describe` and whichever
    methods after it that it needs. docs/architecture.md has an example.
    """

    #: The rule's name in saved files.
    _name: ClassVar[str]
    #: Its arguments that may be mappings, which a file holds as pairs because their keys may be numbers.
    _mappings: ClassVar[tuple[str, ...]] = ()
    _calibration: Calibration | None = None

    def __init_subclass__(cls) -> None:
        if "_name" in vars(cls):
            _RULES[cls._name] = cls

    def decide(self, prediction: Prediction, data: Any = None) -> Decision:
        """Choose an action for each row.

        Parameters
        ----------
        prediction : Prediction
            The rule acts on its `corrected`.
        data : DataFrame, optional
            More columns of the same rows. It is needed only for a column that the scored table lacks.

        Returns
        -------
        Decision
            Over the prediction's rows.

        Raises
        ------
        InputError
            If the rule is not calibrated for this fit and needs to be, or its loss does not match the labels or `data`.
            If 20 rows or more look like a broken feed, unless `predict` was given `check_feed=False`.
        """
        prediction = acted_on(prediction)
        scores, own = scores_of(prediction), self._describe()
        scores.require_sound_feed()
        if own.needs:
            self._calibrated().require_own(scores)
        losses = LabelLosses(own.loss, scores.labels)
        rows = scores.table.told({}, data)
        table, notices = losses.table(rows), self._doubts(scores)
        notify(*notices)
        choice = self._choice(prediction, losses.actions, table, notices)
        if own.budgets:
            choice = replace(choice, charges=charges_of(own.budgets, own.loss, rows))
        reasons = np.where(choice.codes == NO_ACTION, [*REASONS].index("impossible"), [*REASONS].index("rule"))
        return Decision(choice, choice.actions, choice.table, choice.codes, reasons)

    def calibrate(
        self,
        prediction: Prediction,
        truth: Any = None,
        *,
        data: Any = None,
        against: Any = None,
        label_chance: Any = None,
        sampled_by_label: bool | None = None,
        **row_options: Unpack[RowOptions],
    ) -> Self:
        """Calibrate on held-out rows, for a promise that needs no model.

        If having a label depends on the features or on `against`, a promise about misses gets no guarantee, unless
        `label_chance` gives every row a chance. A capacity then counts every row.

        Parameters
        ----------
        prediction : Prediction
            Of rows that the fit did not train on. `max_share` also takes the training rows, and then uses the fit's
            held-out scores for them.
        truth : str, Series or array, optional
            Their labels: a column's name, or matched by index if a Series, else by position. Only `max_share` can do
            without them.
        data : DataFrame, optional
            More columns of the same rows. It is needed only for a column that the scored table lacks.
        against, label_chance : str or array, optional
            As in `evaluate`.
        sampled_by_label : bool, optional
            For a capacity: True reweights the rows to the class prior, and False takes them as they are. By default
            labelled rows are reweighted to a fixed prior, and unlabelled ones are refused if the choice matters.
        **row_options
            `groups`, `weights`, `time`, `unlabelled` and `mislabelled`, as for `fit`. By default the fit's own are
            followed, and False turns a column off. With groups, each subject counts once, and the promise is about a
            row of a new subject. A capacity still counts every row.

        Returns
        -------
        rule
            A new one, which decides for this fit alone. A rule with nothing to calibrate returns itself.

        Raises
        ------
        InputError
            If `truth` does not match the rows or the labels, a group or a weight is invalid, or the rows or subjects
            are too few for the promise. If `sampled_by_label` is needed.
        """
        scores, needs = scores_of(acted_on(prediction)), self._description.needs
        if needs is None:
            return self
        if not len(prediction):
            raise InputError("There are no rows to calibrate on.")
        row_options = letting_in(row_options, label_chance)
        table = scores.table.told(row_options, data)
        with noting(hold=UnlabelledRows) as left_out:
            sample = scores.sample(truth, row_options, data)
        cells = losses_for(self, scores.labels).cells(table)
        if truth is None and needs.truth:
            raise InputError(f"{type(self).__name__} needs the true labels: rule.calibrate(prediction, truth).")
        selection = None
        if truth is not None:
            selection = selection_in(scores, table, sample.positions, self._description.columns, against, label_chance)
        if needs.truth or selection is None:
            tell_of_unlabelled(left_out, selection)
        if needs.truth:  # A copy is one more case for a capacity, but no more evidence for a promise.
            return self._promising(
                prediction, scores.without_copies(sample), cells, selection, scores.mislabelling(row_options)
            )
        if selection is not None:
            sample = LabelledSample(selection.positions, np.full(len(selection.positions), -1), selection.design)
        return self._rationing(prediction, sample, cells, sampled_by_label)

    def _promising(
        self,
        prediction: Prediction,
        sample: LabelledSample,
        cells: pd.DataFrame,
        selection: Selection | None,
        mislabelling: Mislabelling | None,
    ) -> Self:
        scores = scores_of(prediction.corrected)
        rows = weighted = CalibrationRows.held_out(scores, sample, cells, by_label=scores.shares.fixed)
        if selection is not None and selection.chances_given:
            weighted = by_chance_of_label(rows, selection.stands_for[selection.at(sample.positions)])
        faults = _faults_of(scores, sample)
        if mislabelling is not None:
            limits = self._miss_limits(scores.labels)
            weighted = by_true_labels(
                weighted, mislabelling, dict(zip(positions_of(limits, scores.labels), limits.values(), strict=True))
            )
            faults["mislabelled"] = 1
        figures = self._figures(weighted) | faults
        rule = self._with(_calibration=Calibration.of(rows, scores.fingerprint, figures))
        if selection is None:
            return rule
        every = selection.positions
        y = np.full(len(every), -1)
        y[selection.at(sample.positions)] = sample.y
        decision = rule.decide(as_it_came(prediction[every]), cells.iloc[every])
        figures = figures | selection_figures(selection, y, decision)
        return self._with(_calibration=Calibration.of(rows, scores.fingerprint, figures))

    def _rationing(
        self, prediction: Prediction, sample: LabelledSample, cells: pd.DataFrame, by_label: bool | None
    ) -> Self:
        """Calibrate a rule that needs no labels, but rows with the population's label shares."""
        scores = scores_of(prediction.corrected)
        in_doubt = by_label is None and scores.shares.fixed
        given = rows = CalibrationRows.held_out(scores, sample, cells, by_label=bool(by_label or in_doubt))
        faults = {}
        if scores.source is not None:
            rows = replace(rows, log_density=scores.source.as_if_new(sample.positions, rows.log_density))
            faults = _training_share(scores, sample, (rows.log_density != given.log_density).any(axis=1))

        def set_on(rows: CalibrationRows) -> Any:
            figures = self._figures(rows.as_workload()) | faults
            return self._with(_calibration=Calibration.of(given, scores.fingerprint, figures))

        # The labels can reweight the rows only if each has some.
        by_truth = (sample.y >= 0).all() and (not by_label or len(np.unique(sample.y)) == len(rows.labels))
        if by_truth or not (by_label or in_doubt) or rows.prior_by_row is not None:
            return set_on(rows)
        own = OwnShares.of(rows)
        if by_label:
            return set_on(own.reweighted)
        as_they_are = set_on(rows)
        if own.differ:
            cases = as_it_came(prediction[sample.positions])
            both = (rule.decide(cases, rows.table.frame) for rule in (as_they_are, set_on(own.reweighted)))
            own.require_same_use(*both)
        return as_they_are

    def calibrate_from_model(self, fit: Simulator, *, seed: int = 0) -> Self:
        """Calibrate on rows simulated from a fit. The promise is then only as good as the model.

        If the fit has a `correction`, nothing is simulated. Its training rows serve, scored as if each were held out.
        If its labels were selected, a promise gets no guarantee, and a capacity is refused.

        Parameters
        ----------
        fit : Fit
        seed : int
            Of the simulation.

        Returns
        -------
        rule
            A new one, which decides for this fit alone. A rule with nothing to calibrate returns itself.

        Raises
        ------
        InputError
            If the rule does not suit the labels, or its loss depends on a column that the fit does not model, or a
            corrected fit has too few rows for the promise.
        UnsupportedError
            If the density cannot simulate.
        """
        if not isinstance(fit, Simulator):
            raise InputError(f"calibrate_from_model takes a Fit, not a {type(fit).__name__}. For rows, use calibrate.")
        require_count("seed", seed, 0)
        if (needs := self._description.needs) is None:
            return self
        model = fit._simulation()
        if model.has_populations and not needs.truth:
            raise UnsupportedError(
                "The fit has a class prior for each population, which a capacity from the model would ignore. "
                "Calibrate on typical rows, with labels or not."
            )
        faults = selected_in_training(needs) if model.labels_were_selected else {}
        columns = losses_for(self, model.labels).columns
        supplied = model.held_out_rows() or model.rows(self._fewest_simulated(), seed)
        if absent := [name for name in columns if name not in supplied.frame]:
            raise InputError(
                f"The loss depends on the column {listed(absent)}, which the model does not simulate. Calibrate on "
                f"held-out rows: {spelled('rule.calibrate(prediction, truth, data=rows)', '--calibrate DATA')}."
            )
        rows = CalibrationRows.from_model(model, supplied, workload=not needs.truth)
        figures = self._figures_from_model(rows, model, seed) if rows.simulated else self._figures(rows)
        return self._with(_calibration=Calibration.of(rows, model.fingerprint, figures | faults))

    def save(self, path: PathLike) -> None:
        """Write the rule and its calibration as JSON, which `load_rule` opens.

        Parameters
        ----------
        path : str or Path
            An interrupted save leaves an older file there whole.

        Raises
        ------
        InputError
            If the path cannot be written.
        """
        text = json.dumps(rule_document(self), indent=1, ensure_ascii=False)
        with replacing(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")

    @abstractmethod
    def _describe(self) -> Description: ...

    def _choice(
        self, prediction: Prediction, actions: tuple[Any, ...], table: np.ndarray, notices: tuple[Notice, ...]
    ) -> Choice:
        """A rule that has more actions than its loss, or answers with sets, adds them here."""
        return Choice(prediction, actions, table, self._choose, self._as_bayes_action(), notices)

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Each row's action, from (..., row, label) arrays and the (row or 1, action, label) losses."""
        return least_risky(self._risks(proba, log_density, table))

    def _choose_again(
        self, decision: Decision, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray, charges: np.ndarray
    ) -> np.ndarray:
        """Among all the actions of one of its decisions, from other probabilities or other losses of those actions."""
        return self._choose(proba, log_density, table + charges)

    def _miss_limits(self, labels: tuple[Any, ...]) -> Mapping[Any, float]:
        """Those that it will have once it is calibrated for these labels."""
        return self._description.miss_limits

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        """What the rule minimises, as (..., row, action)."""
        return conditional_risk(proba, table)

    def _as_bayes_action(self) -> BayesAction | None:
        """The same choice as `_choose`, if it can be put so. Stability is then quicker, and break-evens are exact."""
        return None

    def _distance_to_another_action(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        least = np.partition(self._risks(proba, log_density, table), 1, axis=1)
        return (least[:, 1] - least[:, 0]) / np.ptp(table, axis=(1, 2))  # A small loan must not pass for a close call.

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        """Refuse labels that the rule cannot serve, before any slow work."""

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        """Calibrate: numbers and lists of numbers, which are saved under these names."""
        return {}

    def _figures_from_model(self, rows: CalibrationRows, model: Simulation, seed: int) -> dict[str, Any]:
        return self._figures(rows)

    def _fewest_simulated(self) -> int:
        return 0

    def _findings(self) -> list[str]:
        """What calibration found, in plain sentences."""
        return []

    def _contradicts_calibration(self) -> bool:
        """Whether the figures plainly came from other arguments. Files of format 1 have no checksum to tell."""
        return False

    def _doubts(self, scores: Scores) -> tuple[Notice, ...]:
        """Reasons why the promise may not hold for these rows."""
        return ()

    def _variant(self, loss: Loss | None) -> "Rule":
        """See `what_if`."""
        return self if loss is None else self._with(loss=loss)

    @property
    def _description(self) -> Description:
        if self._calibration is None:
            return self._describe()
        return replace(self._describe(), calibration=self._calibration, findings=self._findings())

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            raise InputError(
                f"This {type(self).__name__} is not calibrated yet. Use rule = rule.calibrate(prediction, truth) on "
                "held-out rows, or rule = rule.calibrate_from_model(fit); each returns a new rule."
            )
        return self._calibration

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]:
        own = self._description
        state = ["Not calibrated yet."] if own.needs and own.calibration is None else own.findings
        table = None if own.loss is None else own.loss.to_pandas().set_index("action")
        return type(self).__name__, [own.sentence, *state], table


_RULES: dict[str, type[Rule]] = {}
#: Arguments that a file holds only if they are set, so that a rule without them is saved as it always was.
_OPTIONAL = ("budget", "budget_rows")


def _faults_of(scores: Scores, sample: LabelledSample) -> dict[str, Any]:
    """Warn if the calibration rows void a promise. Returns figures that say why, for the rule to keep."""
    if scores.source is not None and (trained_on := scores.source.share_trained_on(*sample)):
        notify(CalibratedOnTrainingRows(trained_on))
        return {"share_trained_on": trained_on}
    if known := scores.known_subjects(sample):
        notify(*known)
        return {"share_of_training_subjects": known[0].share}
    undated = scores.table.reading.time is not None and sample.design.groups is None
    if sample.design.groups is None and scores.expects_groups:
        return {"groups_unknown": 1}
    timed = sample.design.stretches is not None or sample.design.shared is not None
    return {"in_time": 1} if timed or undated or scores.expects_shared_time else {}


def _training_share(scores: Scores, sample: LabelledSample, rescored: np.ndarray) -> dict[str, Any]:
    """The figure that says how many of a capacity's rows the fit trained on. They need have no labels."""
    assert scores.source is not None
    positions, y, design = sample
    likeliest = np.where(y >= 0, y, scores.log_density[positions].argmax(axis=1))
    share = max(rescored.mean(), scores.source.share_trained_on(positions, likeliest, design))
    return {"share_trained_on": float(share)} if share else {}


def describe(rule: Any) -> Description:
    if not isinstance(rule, Rule):
        raise InputError(f"rule is a {type(rule).__name__}, not a rule such as bp.MinError() or bp.MinRisk(loss).")
    return rule._description


def losses_for(rule: Rule, labels: tuple[Any, ...]) -> LabelLosses:
    """The rule's losses under these labels. Raises `InputError` if the rule cannot serve them."""
    rule._check_labels(labels)
    own = describe(rule)
    return LabelLosses(own.loss, labels, own.columns)


def what_if(rule: Rule, loss: Loss | None = None) -> Rule:
    """The rule as it is calibrated, under `loss` if one is given, and without any threshold that is slow to check."""
    return rule._variant(loss)


def distance_to_another_action(
    rule: Rule, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray, rows: UserTable | None = None
) -> np.ndarray:
    """How far each row is from getting another action, on a scale of the rule's own. A budget needs the `rows`."""
    if rows is not None and (own := describe(rule)).budgets:
        charges = charges_of(own.budgets, own.loss, rows)
        table = table[:, : charges.shape[1]] + charges
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(rule._distance_to_another_action(proba, log_density, table), nan=np.inf)


def load_rule(path: PathLike) -> Rule:
    """Open a rule written by its `save`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    rule
        With its calibration, if it had one.

    Raises
    ------
    InputError
        If the file is missing, damaged, of another kind or from a later release, or was edited after calibration.
    """
    try:
        return rule_from_document(json.loads(Path(path).expanduser().read_bytes()), path)
    except OSError as error:
        raise InputError(f"Cannot read the rule {path}: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a whole saved rule: it is truncated, damaged or another kind of file ({error})."
        ) from None


def rule_document(rule: Rule) -> State:
    """What a rule's file holds."""
    return {RULE_FORMAT.key: RULE_FORMAT.version, **_rule_state(rule)}


def rule_from_document(saved: State, path: PathLike) -> Rule:
    version = saved[RULE_FORMAT.key]
    RULE_FORMAT.require_readable(version, path)
    import_submodules(__package__)
    return _restored_rule(RULE_FORMAT.migrated(saved, version), path, has_checksum=version > 1)


def _rule_state(rule: Rule) -> State:
    """The arguments are saved under their public names, which no release may change."""
    writers: dict[str, Any] = {"loss": loss_state, "rule": _rule_state} | dict.fromkeys(rule._mappings, _pairs)
    names = inspect.signature(_RULES[rule._name]).parameters
    given = {name: getattr(rule, name) for name in names if name not in _OPTIONAL or getattr(rule, name)}
    arguments = _converted(given, writers)
    state = {"type": rule._name, "arguments": arguments, "calibration": rule._calibration and rule._calibration.state()}
    # Arguments that no calibration rests on may be edited by hand.
    return state if rule._calibration is None else state | {"checksum": rule_checksum(state)}


def rule_checksum(state: State) -> str:
    return json_checksum([state["type"], state["arguments"], state["calibration"]])


def _restored_rule(saved: State, path: PathLike, *, has_checksum: bool) -> Rule:
    kind, inner = _RULES[saved["type"]], partial(_restored_rule, path=path, has_checksum=has_checksum)
    readers: dict[str, Any] = {"loss": restored_loss, "rule": inner} | dict.fromkeys(kind._mappings, _from_pairs)
    rule = kind(**_converted(saved["arguments"], readers))
    if saved["calibration"] is None:
        return rule
    rule = rule._with(_calibration=Calibration.restored(saved["calibration"]))
    if saved.get("checksum") != rule_checksum(saved) if has_checksum else rule._contradicts_calibration():
        raise InputError(
            f"In {path}, the calibration does not belong to the arguments of {kind.__name__}: the file was edited or "
            "damaged, so its promise would not hold. Make the rule with the arguments that you want, and calibrate it."
        )
    return rule


def _converted(arguments: State, by_name: Mapping[str, Callable[[Any], Any]]) -> State:
    return arguments | {name: by_name[name](value) for name, value in arguments.items() if name in by_name and value}


def _pairs(argument: Any) -> Any:
    return list(argument.items()) if isinstance(argument, Mapping) else argument


def _from_pairs(saved: Any) -> Any:
    return dict(saved) if isinstance(saved, list) else saved
