"""NUTS on the model of `declaration.declare`, in stick-breaking form.

A Dirichlet is a row of independent Beta breaks, and its multinomial counts a row of binomials. Written so, all tables
are one vector, which compiles once; a variable for each table would take many seconds apiece.
"""

import numpy as np
import pymc as pm
import xarray as xr

from ...data.arviz_groups import arviz_ready
from ...engine.sampling import sample
from ...errors import require_memory
from ..contract import Options
from .declaration import as_dataset
from .graphs import Graphs


def sample_tables(graphs: Graphs, counts: np.ndarray, smoothing: float, options: Options) -> xr.DataTree:
    """The trace, with the tables under their names in the declared model."""
    require_memory(4 * options.chains * options.draws * len(counts), "The draws", 'Use sampler="auto".')
    distributions = graphs.distributions()
    cell = np.argsort(distributions, kind="stable")  # Each distribution's levels, side by side.
    last = np.searchsorted(distributions[cell], distributions[cell], side="right") - 1
    levels_after, seen = last - np.arange(len(cell)), counts[cell]
    seen_after, broken = seen.cumsum()[last] - seen.cumsum(), levels_after > 0
    with pm.Model() as model:
        breaks = pm.Beta("breaks", float(smoothing), float(smoothing) * levels_after[broken])
        pm.Binomial("counts", n=(seen + seen_after)[broken], p=breaks, observed=seen[broken])
    trace = sample(
        model,
        draws=options.draws,
        tune=options.tune,
        chains=options.chains,
        seed=options.seed,
        progress=options.progress,
    )

    taken, left = np.ones((2, options.chains, options.draws, len(cell)))
    taken[..., broken] = trace["posterior"].dataset["breaks"].values
    for remaining in range(levels_after.max(), 0, -1):
        at = np.flatnonzero(levels_after == remaining)
        left[..., at + 1] = left[..., at] * (1 - taken[..., at])
    tables = as_dataset(graphs, (taken * left)[..., np.argsort(cell)])
    posterior = arviz_ready(tables.assign_coords(chain=range(options.chains), draw=range(options.draws)))
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": trace["sample_stats"].to_dataset()})
