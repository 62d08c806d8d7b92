"""The stack that needs no choices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from threadpoolctl import threadpool_limits

from ...data import Layout, Rows
from ...numerics import map_blocks
from ...progress import track
from ...storage import State, from_state
from ..base import Density, Options, Posterior
from ..naive_bayes import NaiveBayes
from .boosted_member import BoostedMember
from .elliptical_member import EllipticalMember, EllipticalRecipe, Shrinkage
from .forest import Forest, ForestRecipe
from .grid import normal_scores, unskewed
from .kernel_member import KernelMember
from .member import FamilyMember, Member, Trained
from .mixture_member import MixtureMember
from .polya_trees import MOST_BINS
from .posterior import StackPosterior
from .training_rows import TrainingRows

#: The rows and cells that `Auto` learns from, which keep a fit to tens of seconds.
_MOST_ROWS = 100_000
_MOST_CELLS = 10_000_000
#: With more labels, the members that hold a model for each fold would take most of the time and the memory.
_MOST_LABELS = 40
#: With fewer rows, boosting finds next to nothing to correct, and a cut that looks clear is as often luck.
_FEWEST_BOOSTED_ROWS = 2000
_FEWEST_CLEAR_ROWS = 500
#: The Student-t's degrees of freedom. This and the recipes were tuned on the tuning tables of benchmarks/tables.py.
_TAIL = 8.0

_ELLIPTICAL = (
    EllipticalRecipe("shared Gaussian", unskewed, lambda _: Shrinkage(None, ridge=1.0, floor=0.01)),
    EllipticalRecipe("shared Gaussian, normal scores", normal_scores, lambda _: Shrinkage(None, ridge=10.0)),
    EllipticalRecipe("Student-t", unskewed, lambda size: Shrinkage(size / 2 + 2, ridge_share=0.01), _TAIL),
)
#: The last forest sees all the rows of each subject, in case they hold more than their correlation suggests.
_FORESTS = (
    ForestRecipe("Pólya trees, random cuts", 96, tried=1.0, random_cuts=True),
    ForestRecipe("Pólya trees, clear cuts", 32, tried=0.5, doubt=4.0, discounted=False),
)


@dataclass(frozen=True, kw_only=True)
class Auto(Density):
    """A `Stack` whose members suit the table, with nothing to choose.

    It pools Gaussian and Student-t densities with mixtures, a kernel discriminant, forests of Pólya trees and, in a
    long table, boosted corrections. `fit.details["members"]` shows the members and their weights.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> fit = bp.fit(bp.Auto(), iris, "target", seed=1)
    >>> fit.predict(iris.iloc[[0, 50, 100]]).proba.argmax("label").values
    array([0, 1, 2])
    """

    name: ClassVar[str] = "auto"

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        training = TrainingRows.of(rows, _most_rows(rows.layout))
        with threadpool_limits(1):  # The matrices are small, and the members share the cores.
            return StackPosterior.pooled(trained_members(training, options), training, options, balance=True)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        training = TrainingRows.restored(state, rows, _most_rows(rows.layout))
        return StackPosterior.restored(
            state, training, options, [_restored(member, training, options) for member in state["members"]]
        )


def _most_rows(layout: Layout) -> int:
    return min(_MOST_ROWS, max(_MOST_CELLS // len(layout.columns), _MOST_ROWS // 10))


def trained_members(training: TrainingRows, options: Options) -> list[Trained]:
    """benchmarks/ablation.py measures what each is worth."""
    if not len(training.cells.grid.columns):
        return []
    few_labels = training.n_labels <= _MOST_LABELS
    trainers = [partial(EllipticalMember.trained, recipe) for recipe in _ELLIPTICAL]
    if few_labels:
        trainers += [partial(MixtureMember.trained), partial(KernelMember.trained)]
    smooth = map_blocks(lambda at: trainers[at.start](training, [options.seed, at.start]), len(trainers), 1)
    forests = _FORESTS if len(training.y) >= _FEWEST_CLEAR_ROWS else _FORESTS[:1]
    # These use every core by themselves.
    jobs: list[Callable[[], Trained | None]] = [
        partial(Forest.trained, recipe, training, [options.seed, at]) for at, recipe in enumerate(forests, len(smooth))
    ]
    if few_labels and len(training.y) >= _FEWEST_BOOSTED_ROWS:
        jobs.append(partial(BoostedMember.trained, smooth, training, [options.seed, len(smooth) + len(jobs)]))
    # The others lump a column's rarer levels together.
    if many := tuple(column for column in training.rows.layout.columns if column.n_levels > MOST_BINS):
        jobs.append(partial(FamilyMember.trained, "naive Bayes, many levels", NaiveBayes(), many, training, options))
    return [*smooth, *filter(None, (job() for job in track(jobs, "Fitting the members", show=options.progress)))]


def _restored(state: State, training: TrainingRows, options: Options) -> Member:
    for key, kind in (("components", MixtureMember), ("bumps", KernelMember), ("steps", BoostedMember)):
        if key in state:
            return from_state(kind, state)
    if "trees" in state:
        return Forest.restored(state, training)
    if "blocks" in state:
        return EllipticalMember.restored(state, training)
    return FamilyMember.restored(state, NaiveBayes(), training.rows, options)
