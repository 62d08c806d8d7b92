"""The stack that needs no choices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from .grid import as_measured, normal_scores, splines, unskewed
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
#: The Student-t members' degrees of freedom. This, the shrinkages and the forests' settings below were tuned together
#: for log loss on the twelve tables of benchmarks/auto.py.
_TAIL = 8.0

_PLAIN = (
    EllipticalRecipe("shared Gaussian", as_measured, lambda *_: Shrinkage(None, ridge=1.0, floor=0.01)),
    EllipticalRecipe("Student-t", as_measured, lambda size, _: Shrinkage(size / 2 + 2, ridge_share=0.01), _TAIL),
)
_SHRUNKEN = (
    EllipticalRecipe("shared Student-t, unskewed", unskewed, lambda size, _: Shrinkage(None, ridge=size + 10), _TAIL),
    EllipticalRecipe("Student-t, unskewed", unskewed, lambda _, rows: Shrinkage(2 * rows, ridge_share=0.03), _TAIL),
)
_BENT = (
    EllipticalRecipe("shared Gaussian, normal scores", normal_scores, lambda *_: Shrinkage(None, ridge=10.0)),
    EllipticalRecipe("shared Gaussian, splines", splines, lambda *_: Shrinkage(None, ridge=10.0)),
)
#: The last forest sees all the rows of each subject, in case they hold more than their correlation suggests.
_FORESTS = (
    ForestRecipe("Pólya trees, best cuts", 80, tried=0.35),
    ForestRecipe("Pólya trees, random cuts", 96, tried=0.5, random_cuts=True),
    ForestRecipe("Pólya trees, clear cuts", 48, tried=0.5, doubt=4.0, discounted=False),
)


@dataclass(frozen=True, kw_only=True)
class Auto(Density):
    """A `Stack` whose members suit the table, with nothing to choose.

    It pools Gaussian and Student-t densities, on the columns as measured and reshaped, with mixtures, a kernel
    discriminant, forests of Pólya trees and boosted corrections. `fit.details["members"]` shows the members and their
    weights.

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
            return StackPosterior.pooled(_members(training, options), training, options, balance=True)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        training = TrainingRows.restored(state, rows, _most_rows(rows.layout))
        return StackPosterior.restored(
            state, training, options, [_restored(member, training, options) for member in state["members"]]
        )


def _most_rows(layout: Layout) -> int:
    return min(_MOST_ROWS, max(_MOST_CELLS // len(layout.columns), _MOST_ROWS // 10))


def _members(training: TrainingRows, options: Options) -> list[Trained]:
    grid = training.cells.grid
    if not len(grid.columns):
        return []
    recipes = [*_PLAIN, *_SHRUNKEN, *_BENT]
    # A column of two values has four knots, and no shape to change.
    if not (grid.sizes[~grid.unordered] > 4).any():
        recipes = [*_PLAIN, *(replace(one, name=one.name.replace("unskewed", "shrunken")) for one in _SHRUNKEN)]
    seed, few_labels = options.seed, training.n_labels <= _MOST_LABELS
    folded = (MixtureMember.trained, KernelMember.trained) if few_labels else ()
    smooth_jobs = [partial(EllipticalMember.trained, one, training, [seed, at]) for at, one in enumerate(recipes)]
    smooth_jobs += [partial(train, training, [seed, at]) for at, train in enumerate(folded, len(recipes))]
    smooth = map_blocks(lambda at: smooth_jobs[at.start](), len(smooth_jobs), 1)
    # These use every core by themselves.
    jobs: list[Callable[[], Trained | None]] = [
        partial(Forest.trained, recipe, training, [seed, at]) for at, recipe in enumerate(_FORESTS, len(smooth))
    ]
    if few_labels:
        jobs.append(partial(BoostedMember.trained, smooth, training, [seed, len(smooth) + len(jobs)]))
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
