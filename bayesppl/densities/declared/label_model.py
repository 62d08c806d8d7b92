"""A function with `observed=y`, which declares P(label | x) and says nothing of how x is distributed.

By Bayes' formula p(x | label) = p(x) · P(label | x) / share, where the shares are those of the training rows. The
scores leave out p(x), which every label has in common. So under those shares they give back P(label | x) exactly.
"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ...data import Layout, Rows
from ...errors import InputError, UndefinedRowError
from ...notices import Notice, ignoring_warnings, notify, noting
from ...storage import State
from ...wording import listed
from ..base import Posterior
from ..capabilities import (
    HasIdentity,
    HasLogPrior,
    HasModel,
    ModelsLabel,
    PoolsGroups,
    RaisedPrior,
    RaisesPrior,
    Sampled,
    Saveable,
    ScoresDraws,
    with_prior_power,
    without_rows,
)
from .adapters import observing
from .declaration import Declaration
from .posterior import DeclaredPosterior
from .row_graph import logp_or_nan, plain_function


@dataclass(eq=False)
class LabelPosterior(
    Posterior, ScoresDraws, ModelsLabel, PoolsGroups, HasModel, HasLogPrior, RaisesPrior, Sampled, Saveable, HasIdentity
):
    layout: Layout
    #: Of the same function, with the label as the last column.
    joint: DeclaredPosterior
    shares: np.ndarray

    def __post_init__(self) -> None:
        self.trace, self.draw_shape = self.joint.trace, self.joint.draw_shape
        self.affordable_rows = max(1000, self.joint.affordable_rows // self.layout.n_labels)
        self.has_density = False
        self.weighs_draws = len(self.joint.layout.named("feature")) > 1

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self._scores(values, None)[0]

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return self._scores(values, draws)

    def _scores(self, values: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        scores = np.zeros((1 if draws is None else len(draws), len(values), self.layout.n_labels))
        # A row of which nothing is known keeps the class prior.
        known = np.flatnonzero(~np.isnan(values).all(axis=1))
        try:
            with noting(hold=Notice) as notices:
                for label, share in enumerate(self.shares if len(known) else ()):
                    cells = np.column_stack([values[known], np.full(len(known), label)])
                    scores[:, known, label] = self._log_joint(cells, draws) - np.log(share)
        except UndefinedRowError as error:
            error.position = int(known[error.position])
            raise
        notify(*{notice.topic: notice for notice in notices}.values())  # Each label gave the same ones.
        return scores

    def _log_joint(self, cells: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        return (self.joint.log_density(cells) if draws is None else self.joint.log_density_draws(cells, draws))[..., 0]

    def pools(self, column: int) -> bool:
        return self.joint.pools(column)

    def require_unedited(self) -> None:
        self.joint.require_unedited()

    def label_shares(self) -> np.ndarray:
        return self.shares

    def label_share_draws(self) -> np.ndarray:
        """They do not vary: θ already holds all that is uncertain about P(label | x)."""
        return np.tile(self.shares, (self.n_draws, 1))

    def details(self) -> dict[str, str]:
        return {"declares": f"P({self.layout.target} | features), and no density of the features"}

    def model(self) -> pm.Model:
        return self.joint.model()

    def log_prior(self) -> xr.Dataset:
        assert isinstance(self.joint, HasLogPrior)
        return self.joint.log_prior()

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        raised = with_prior_power(self.joint, power, refit=refit)
        assert isinstance(raised.posterior, DeclaredPosterior)
        return replace(raised, posterior=replace(self, joint=raised.posterior))

    def state(self) -> State:
        observed = [at for at, column in enumerate(self.joint.layout.columns) if column.role == "feature"]
        return self.joint.state() | {"label_shares": self.shares, "observed": observed}

    def without_rows(self) -> Posterior:
        joint = without_rows(self.joint)
        assert isinstance(joint, DeclaredPosterior)
        pairs = zip(self.layout.columns, joint.layout.columns, strict=False)
        columns = tuple(replace(theirs, role=own.role) for own, theirs in pairs)
        return replace(self, layout=replace(self.layout, columns=columns), joint=joint)

    def identity(self) -> State:
        return self.joint.identity()


def training_shares(rows: Rows, with_label_column: Rows) -> np.ndarray:
    """By the weights that the likelihood gave the rows. If a label has none, every label gets one more row."""
    counts = np.bincount(rows.y, with_label_column.weights, rows.layout.n_labels)
    counts = counts + (counts == 0).any()
    return counts / counts.sum()


def check_label_distribution(declaration: Declaration, labels: tuple[object, ...]) -> None:
    """Refuse a distribution of `y` whose probabilities do not add up to 1 over the labels."""
    traced, position = declaration.traced, len(declaration.rows.layout.columns) - 1
    model, y = traced.model, next(cells for read, cells in traced.sources.items() if read.columns == (position,))
    (rv,) = observing(model, y)
    each = [pt.exp(logp_or_nan(rv, pt.full(y.shape, label, rv.dtype))) for label in range(len(labels))]
    with ignoring_warnings():
        start = model.initial_point(random_seed=0)
    total_at = plain_function(model.value_vars, model.replace_rvs_by_values([pt.add(*each)]))
    (total,) = total_at(*(start[value.name] for value in model.value_vars))
    too_many = isinstance(rv.owner.op, pm.Bernoulli) and len(labels) > 2
    if too_many or (np.abs(total - 1) > 1e-6).any():
        raise InputError(
            f"{rv.name!r} observes y, but is no distribution over the {len(labels)} labels "
            f"({listed(labels)}), which y numbers from 0. Write one of:\n"
            '    pm.Bernoulli("outcome", logit_p=score, observed=y)  # two labels; p is that of the second\n'
            '    pm.Categorical("outcome", logit_p=scores, observed=y)  # a column of scores for each label'
        )
