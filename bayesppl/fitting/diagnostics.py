"""ArviZ's verdict on the sampling, in words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..densities import LEAST_ESS, MOST_R_HAT, parameter_count, traces_to_judge
from ..notices import Notice, SamplingWarning, ignoring_warnings
from ..results import Result
from ..wording import listed, spelled
from .inference_data import posterior_tree
from .record import FitRecord

#: ArviZ's limit.
_LEAST_BFMI = 0.3
#: ArviZ takes long over more parameters, and exact draws do not need it.
_MOST_SUMMARISED = 2000
_UNSOUND = "The sampling has problems, so the probabilities may be wrong."


@dataclass(frozen=True)
class SamplingProblems(Notice):
    problems: tuple[str, ...]
    category = SamplingWarning

    def message(self) -> str:
        return " ".join([_UNSOUND, *self.problems])


class Diagnostics(Result):
    """Whether the posterior draws can be trusted.

    Attributes
    ----------
    sampled : bool
        A sampler ran, here or elsewhere. Exact draws and plug-in estimates have nothing to converge.
    """

    sampled: bool
    _record: FitRecord
    _traces: dict[str, xr.DataTree]

    def __init__(self, record: FitRecord) -> None:
        traces = traces_to_judge(record.posterior)
        self._set(_record=record, _traces=traces, sampled=bool(traces))

    @property
    def ok(self) -> bool:
        """True when there are no problems."""
        return not self.problems

    @cached_property
    def problems(self) -> tuple[str, ...]:
        """What is wrong and what to try, a sentence or two each."""
        return tuple(
            f"{part}: {problem}" if part else problem
            for part, trace in self._traces.items()
            for problem in (*_mixing_problems(self._summaries[part], trace), *_sampler_problems(trace))
        )

    @property
    def summary(self) -> pd.DataFrame:
        """Mean, sd, 90% interval, bulk and tail ESS, and R-hat. Empty without draws, or past 2,000 exact parameters."""
        if self.sampled:
            return pd.concat(
                table.rename(index=lambda name, part=part: f"{part}: {name}" if part else name)
                for part, table in self._summaries.items()
            )
        posterior = self._record.posterior
        if posterior.n_draws > 1 and parameter_count(posterior) <= _MOST_SUMMARISED:
            return _summarise(posterior_tree(self._record))
        return pd.DataFrame(columns=["mean", "sd", "eti90_lb", "eti90_ub", "ess_bulk", "ess_tail", "r_hat"])

    @cached_property
    def _summaries(self) -> dict[str, pd.DataFrame]:
        return {part: _summarise(trace) for part, trace in self._traces.items()}

    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]:
        return verdict_of(self), list(self.problems), self.summary if self.sampled else None


def verdict_of(diagnostics: Diagnostics) -> str:
    record = diagnostics._record
    if not diagnostics.ok:
        return _UNSOUND
    if record.options.sampler == "given" and not has_sampler_checks(diagnostics):
        return (
            "The draws were made elsewhere and came without the statistics of NUTS, so it cannot be checked that they "
            "cover the posterior. Those of ADVI or Pathfinder are often too narrow."
        )
    if diagnostics.sampled:
        table = diagnostics.summary
        return (
            f"Sampling looks sound: R-hat at most {table['r_hat'].max():.3f}, ESS at least "
            f"{table[['ess_bulk', 'ess_tail']].min(axis=None):,.0f}"
            + (", no divergences." if has_sampler_checks(diagnostics) else ".")
        )
    if record.options.estimate != "posterior":
        return "A plug-in estimate: nothing was sampled, and parameter uncertainty is ignored."
    if record.posterior.n_draws == 0:
        return "The density has no posterior draws, so there is no convergence to check."
    if record.n_rows == 0:
        return "The parameters are known: nothing was sampled."
    return "The draws are independent, so there is no convergence to check."


def has_sampler_checks(diagnostics: Diagnostics) -> bool:
    """Whether it was sampled, and every part has the statistics of NUTS."""
    return diagnostics.sampled and all(map(_is_hamiltonian, diagnostics._traces.values()))


def _is_hamiltonian(trace: xr.DataTree) -> bool:
    return "sample_stats" in trace.children and "diverging" in trace["sample_stats"].data_vars


def sampler_figures(diagnostics: Diagnostics) -> tuple[int, float]:
    """The number of divergences and the lowest BFMI, over all the sampled parts."""
    divergences, bfmi = zip(*map(_divergences_and_bfmi, diagnostics._traces.values()), strict=True)
    return sum(divergences), min(bfmi)


def _divergences_and_bfmi(trace: xr.DataTree) -> tuple[int, float]:
    import arviz as az

    stats = trace["sample_stats"]
    with ignoring_warnings():
        bfmi = float(np.min(az.bfmi(stats["energy"].values))) if "energy" in stats.data_vars else np.nan
    return int(stats["diverging"].sum()), bfmi


def _summarise(trace: xr.DataTree) -> pd.DataFrame:
    import arviz as az

    # A constant, such as the zeros of a Cholesky factor, has no R-hat, and ArviZ warns of the division.
    with ignoring_warnings():
        table = az.summary(trace, kind="stats", ci_prob=0.9, ci_kind="eti", round_to="none")
        # ArviZ's own summary would take the tails from a global setting, and not those that `LEAST_ESS` assumes.
        figures = {
            "ess_bulk": az.ess(trace, method="bulk"),
            "ess_tail": az.ess(trace, method="tail", prob=(0.05, 0.95)),
            "r_hat": az.rhat(trace),
        }
    dataset = xr.concat([one.to_dataset().expand_dims(summary=[name]) for name, one in figures.items()], "summary")
    return table.join(az.dataset_to_dataframe(dataset, sample_dims=["summary"]).T)


def _mixing_problems(summary: pd.DataFrame, trace: xr.DataTree) -> list[str]:
    sizes = trace["posterior"].sizes
    varying = summary[summary["sd"] > 1e-12 * summary["mean"].abs()]
    if varying.empty or sizes["draw"] < 4:
        return ["The chains never moved, or are too short to judge. Use more draws, and check the priors' scales."]
    problems = []
    # An approximation such as ADVI gives one run of independent draws, and no statistics of a sampler.
    if sizes["chain"] < 2 and "sample_stats" in trace.children and trace["sample_stats"].data_vars:
        problems.append("R-hat needs at least two chains to compare. Fit with chains=4.")
    r_hat = varying["r_hat"][varying["r_hat"] > MOST_R_HAT].sort_values(ascending=False)
    if len(r_hat):
        problems.append(
            f"The chains disagree: R-hat reaches {r_hat.iloc[0]:.3f} (limit {MOST_R_HAT}) for "
            f"{listed(r_hat.index, 3)}. "
            "Raise tune and draws; if that does not help, tighten the priors or remove a redundant parameter."
        )
    for kind, harm in (("bulk", "probabilities"), ("tail", "intervals")):
        ess = varying[f"ess_{kind}"][varying[f"ess_{kind}"] < LEAST_ESS].sort_values()
        if len(ess):
            problems.append(
                f"Too few effective draws: {kind} ESS falls to {ess.iloc[0]:.0f} (at least {LEAST_ESS} needed) for "
                f"{listed(ess.index, 3)}, so the {harm} are noisy. Raise draws."
            )
    return problems


def _sampler_problems(trace: xr.DataTree) -> list[str]:
    if not _is_hamiltonian(trace):
        return []
    problems, (divergences, bfmi) = [], _divergences_and_bfmi(trace)
    if divergences:
        setting = spelled('sample_kwargs={"target_accept": 0.95}', "--target-accept 0.95")
        problems.append(
            f"There were {divergences:,} divergences in {trace['sample_stats']['diverging'].size:,} draws, so part of "
            f"the posterior may be unexplored. Take smaller steps with {setting} or higher, write hierarchical priors "
            "in non-centred form, tighten vague priors, or raise tune."
        )
    if bfmi < _LEAST_BFMI:
        problems.append(
            f"BFMI falls to {bfmi:.2f} (at least {_LEAST_BFMI} needed), so the sampler explores the tails poorly. "
            "Use lighter-tailed priors on scales, or a non-centred form."
        )
    return problems
