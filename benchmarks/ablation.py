"""What each piece of `Auto` is worth: its members, the priors of their pool, and the sources of its spread.

A piece stays only if taking it away costs 0.5% of log loss where it acts, or some coverage. The members are fitted once
for each split, and pooled again without each piece. So the boosted corrections stay those of all the other members.
"""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import special
from sklearn.model_selection import StratifiedKFold

import bayesppl as bp
from bayesppl.densities.ensemble import auto, pool, pool_draws
from bayesppl.densities.ensemble.pool import Pool
from bayesppl.densities.ensemble.posterior import StackPosterior

from . import subjects, tables
from .truths import COLUMNS, SHARP, TRUTHS

#: A change is a share of a table's log loss, or of this many nats if that is more. Otherwise a few rows of one nearly
#: separable table would outweigh all the others.
LEAST_LOSS = 0.05
SIZES = (30, 100, 1000)
RUNS = 6
NEW_ROWS = 500

PRIORS = {
    "prior of the weights": patch.object(pool, "_PRIOR", (0.01, 0.01)),
    "prior for subjects": patch.object(pool, "_SUBJECTS_PRIOR", pool._PRIOR),
    "integrated scale": patch.object(pool, "_SCALE_STEPS", np.zeros(1)),
    "softened scores": patch.object(pool, "_REACH", 1000.0),
}
SPREAD = {
    "draws of the weights": patch.object(Pool, "draws", lambda self, n, _: np.tile(self.coefficients, (n, 1))),
    "members' own draws": patch.object(Pool, "move_terms", lambda *_: None),
    "members' disagreement": patch.object(pool_draws, "_UNDECIDED_ROWS", 0),
    "doubt of the tails": patch.object(Pool, "with_bend", lambda self, *_: self),
}


class Split(NamedTuple):
    kind: str
    table: str
    train: pd.DataFrame
    y: np.ndarray
    new: pd.DataFrame
    #: Over (new row, label): the true probabilities, or for a real table 0 and 1.
    truth: np.ndarray
    groups: np.ndarray | None = None


def real_splits() -> Iterator[Split]:
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for some, splits in ((tables.tuned_on(), folds), (tables.large(), tables.ONE_SPLIT)):
        for name, features, y in some:
            for learned, tested in splits.split(features, y):
                truth = np.eye(y.max() + 1)[y[tested]]
                yield Split("real", name, features.iloc[learned], y[learned], features.iloc[tested], truth)


def simulated_splits() -> Iterator[Split]:
    for run in range(RUNS):
        rng = np.random.default_rng(run)
        for name, truth in (TRUTHS | {"sharp": SHARP}).items():
            new, _ = truth.sample(NEW_ROWS, rng)
            proba = np.column_stack([1 - truth.proba(new), truth.proba(new)])
            for size in SIZES:
                yield Split(f"{size} rows", name, *truth.sample(size, rng), new, proba)
        for _ in range(5):
            train = subjects.subjects(np.full(30, 10), rng)
            new = subjects.subjects(np.ones(NEW_ROWS, dtype=int), rng)[COLUMNS]
            proba = special.expit(np.outer(subjects.true_log_odds(new), [-1, 1]))
            yield Split("subjects", "", train[COLUMNS], train["y"].to_numpy(), new, proba, train["subject"].to_numpy())


def fitted(split: Split) -> bp.Fit:
    return bp.fit(bp.Auto(), split.train, split.y, groups=split.groups, seed=1, draws=100, progress=False)


def figures(split: Split, fit: bp.Fit) -> dict[str, float]:
    prediction, truth = fit.predict(split.new).corrected, split.truth[:, list(fit.labels)]
    found = {"log loss": -special.xlogy(truth, prediction.proba.values.clip(min=1e-15)).sum(axis=1).mean()}
    if split.kind != "real":
        lower, upper = prediction.interval(0.9).values[:, 1].T
        covered = pd.Series((lower <= truth[:, 1]) & (truth[:, 1] <= upper))
        found |= {"covered": covered.mean(), "in tails": covered[truth.max(axis=1) > 0.99].mean()}
    return found


def without_each_piece(split: Split) -> Iterator[tuple[str, dict[str, float]]]:
    with patch.object(StackPosterior, "pooled", wraps=StackPosterior.pooled) as pooled:
        whole = fitted(split)
    trained = pooled.call_args.args[0]
    yield "nothing", figures(split, whole)
    changes: dict[str, AbstractContextManager[object]] = {member.name: nullcontext() for member, _ in trained}
    changes |= PRIORS if split.kind == "real" else PRIORS | SPREAD
    for piece, change in changes.items():
        others = [(member, scores) for member, scores in trained if member.name != piece]
        with change, patch.object(auto, "trained_members", return_value=others):
            yield piece, figures(split, fitted(split))


def show(splits: Iterator[Split]) -> None:
    each = pd.DataFrame(
        {"kind": split.kind, "table": split.table, "without": piece} | found
        for split in splits
        for piece, found in without_each_piece(split)
    )
    losses = each.pivot_table("log loss", ["kind", "table"], "without", sort=False)
    whole = losses.pop("nothing")
    cost = 100 * losses.sub(whole, axis=0).div(whole.clip(lower=LEAST_LOSS), axis=0)
    print("Log loss added, in percent: the mean, and the most, over the tables that have the piece")
    print(cost.groupby("kind", sort=False).agg(["mean", "max", "count"]).T.unstack().round(1).to_string(), flush=True)
    if "covered" in each:
        print(each.pivot_table(["covered", "in tails"], "without", "kind", sort=False).round(2).to_string())


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    # Balancing p(x) takes time, and changes no probability.
    with patch.object(StackPosterior, "_balanced_marginal", lambda self: self.marginal):
        show(real_splits())
        show(simulated_splits())
