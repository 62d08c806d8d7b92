"""NUTS on the model's log density, computed by a kernel of our own.

PyTensor's version has a term for every label and pattern of missing cells, and compiles anew for every table, which
takes far longer than the sampling. The tests hold the two to the same value and gradient.
"""

import numpy as np
import xarray as xr

from ...data.frames import missing_patterns
from ...kernels.compiling import blocks, core_count
from ...kernels.elliptical_gradient import log_posterior
from ..contract import Options
from .form import Form
from .prior import Prior
from .variables import variables

#: Enough rows to outweigh factorising a covariance, and few enough to stay in the cache.
_GROUP_ROWS = 1024


class Target:
    """The log posterior, up to a constant, over one vector of all the variables, the Gamma ones as logarithms."""

    def __init__(self, values: np.ndarray, y: np.ndarray, prior: Prior, form: Form) -> None:
        self.variables, self.prior = variables(prior, form), prior
        self.alpha = np.concatenate([variable.alpha.ravel() for variable in self.variables.values()])
        self.scale = np.concatenate([variable.scale.ravel() for variable in self.variables.values()])
        #: Where each variable's entries stand in the vector.
        self.positions, start = {}, 0
        for name, variable in self.variables.items():
            self.positions[name] = start + np.arange(variable.alpha.size).reshape(variable.alpha.shape)
            start += variable.alpha.size
        centre, root = prior.centre, prior.root
        by_unit = [values[y == label] for label in range(len(centre))]
        if form.diagonal:  # Every column of every label is a unit of one dimension.
            by_unit = [column[:, None] for rows in by_unit for column in rows.T]
            centre, root = centre.reshape(-1, 1), root.reshape(-1, 1, 1)
        dense = map(np.ascontiguousarray, (centre, root))
        self._arguments = (self.alpha, self.scale, self._sources(len(centre), form), *_grouped(by_unit), *dense)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return log_posterior(point, *self._arguments)

    def _sources(self, n_units: int, form: Form) -> np.ndarray:
        """The vector's position for each entry of the kernel's `theta`, or −1 where the form has no such variable."""
        each = {name: at.reshape(n_units, form.parts, -1) for name, at in self.positions.items() if name != "extra_nu"}
        mass = each.get("mass", np.full((n_units, form.parts, 1), -1))
        components = np.dstack([mass, *(each[name] for name in ("shift", "chi_square", "lower") if name in each)])
        nu = self.positions.get("extra_nu", np.full(1, -1))
        return np.column_stack([nu.repeat(n_units // len(nu)), components.reshape(n_units, -1)])

    def start(self, seed: int) -> np.ndarray:
        """Scattered around the pilot estimate."""
        gamma = self.alpha > 0
        point = np.log(np.where(gamma, self.alpha * self.scale, 1.0))
        point[self.positions["shift"].ravel()] = self.prior.first_shift.ravel()
        return point + np.random.default_rng(seed).uniform(-1, 1, len(point)) * np.minimum(self.scale, 1) / 2

    def named(self, points: np.ndarray) -> xr.Dataset:
        """From (chain, draw, position) to the variables."""
        points = np.exp(points, out=np.array(points), where=self.alpha > 0)
        return xr.Dataset(
            {
                name: (("chain", "draw", *self.variables[name].dims), points[..., at])
                for name, at in self.positions.items()
            }
        )


def _grouped(by_unit: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    cells, groups = [], []
    for unit, rows in enumerate(by_unit):
        for missing, at in missing_patterns(np.isnan(rows)):
            columns = np.flatnonzero(~missing)
            for part in blocks(len(at) if len(columns) else 0, _GROUP_ROWS):
                cells.append(rows[at[part]][:, columns].T.ravel())
                groups.append([unit, len(at[part]), len(columns), *columns, *[0] * missing.sum()])
    return np.concatenate(cells), np.array(groups, dtype=np.int64)


def sample(target: Target, form: Form, options: Options) -> tuple[xr.Dataset, xr.Dataset]:
    """The free variables' draws, and the sampler's statistics."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(target.alpha)
    compiled = from_pyfunc(
        size,
        lambda: target,
        lambda *seeds: lambda point: {"point": np.array(point)},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=target.start,
    )
    trace = nutpie.sample(
        compiled,
        draws=options.draws,
        tune=max(options.tune, 1),  # nutpie panics without tuning.
        chains=options.chains,
        cores=min(options.chains, core_count()),
        seed=int(np.random.SeedSequence(options.seed).generate_state(1)[0]),
        save_warmup=False,
        progress_bar=options.progress,
        target_accept=0.8 if form.parts == 1 else 0.9,
    )
    points, stats = trace["posterior"]["point"].values, trace["sample_stats"].to_dataset()
    if points.shape[:2] != options.draw_shape or np.isnan(points).any():
        raise KeyboardInterrupt  # nutpie swallows the interruption and returns the draws so far.
    kept = ["diverging", "energy", "logp", "depth", "maxdepth_reached", "n_steps", "step_size", "mean_tree_accept"]
    return target.named(points).assign_coords(stats[kept].coords), stats[kept].drop_attrs()
