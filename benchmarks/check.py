"""How often `fit.check()` puts a planted fault first, and how often it finds any in a sound model.

`python -m benchmarks.check RUNS [FIRST_SEED]` changes the size of the run and its seeds. The check was tuned on seeds
under 4,000.

A table has 600 rows, 30% of them ill, and four unit normal columns that the illness shifts by (1.5, 0.75, 0, 0). A
maker's docstring states its fault. A built-in family is fitted to each table and checked on it. A declared density
takes long to compile, so it is fitted once and checked on each run's new rows.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import bayesppl as bp
from bayesppl.notices import Notice, noting

from . import verdict
from .verdict import LEAST_HITS, MOST_FALSE_ALARMS, ROWS, Maker, plain


def changed(rng: np.random.Generator, **columns: Callable[[pd.DataFrame, np.ndarray], Any]) -> pd.DataFrame:
    table = plain(rng)
    ill = (table["state"] == "ill").to_numpy()
    return table.assign(**{name: make(table, ill) for name, make in columns.items()})


def skew(rng: np.random.Generator) -> pd.DataFrame:
    """a is log-normal, with a sigma of 0.6."""
    return changed(rng, a=lambda table, _: np.exp(0.6 * table["a"]))


def heavy_tails(rng: np.random.Generator) -> pd.DataFrame:
    """a is Student's t with three degrees of freedom."""
    return changed(rng, a=lambda _, ill: rng.standard_t(3, ROWS) + 2 * ill)


def humps(rng: np.random.Generator) -> pd.DataFrame:
    """a has two humps, four standard deviations apart."""
    return changed(rng, a=lambda table, _: table["a"] + 4 * (rng.random(ROWS) < 0.4))


def spike(rng: np.random.Generator) -> pd.DataFrame:
    """a is log-normal, but zero in 30% of the well and 10% of the ill."""
    return changed(rng, a=lambda table, ill: np.exp(table["a"] / 2) * (rng.random(ROWS) > 0.3 - 0.2 * ill))


def counts(rng: np.random.Generator, alpha: float = 3) -> pd.DataFrame:
    """a is negative binomial with an alpha of 3, and means of 4 and 9."""
    return changed(rng, a=lambda _, ill: rng.poisson((4 + 5 * ill) * rng.gamma(alpha, 1 / alpha, ROWS)))


def unequal_spread(rng: np.random.Generator) -> pd.DataFrame:
    """c is 1.6 times as wide in the ill."""
    return changed(rng, c=lambda table, ill: table["c"] * (1 + 0.6 * ill))


def dependence(rng: np.random.Generator) -> pd.DataFrame:
    """a and c correlate at 0.5 within each label."""
    return changed(rng, c=lambda table, ill: 0.5 * (table["a"] - 1.5 * ill) + 0.75**0.5 * table["c"])


def aged(rng: np.random.Generator, effect: float = 0.07) -> pd.DataFrame:
    """a rises by 0.7 with each standard deviation of age, which by itself says nothing of the illness."""
    age = rng.normal(50, 10, ROWS)
    return changed(rng, age=lambda *_: age, a=lambda table, _: table["a"] + effect * (age - 50))


def omitted(rng: np.random.Generator) -> pd.DataFrame:
    """The illness shifts e by 0.8."""
    return changed(rng, e=lambda _, ill: rng.normal(0.8 * ill))


def outcomes(rng: np.random.Generator, more: Callable[[pd.DataFrame], Any] = lambda _: 0) -> pd.DataFrame:
    """The log odds are a − b / 2 − 1, and whatever more is given. The columns correlate at 0.3."""
    table = pd.DataFrame(
        0.7**0.5 * rng.normal(size=(ROWS, 5)) + 0.3**0.5 * rng.normal(size=(ROWS, 1)), columns=[*"abcde"]
    )
    ill = rng.random(ROWS) < special.expit(table["a"] - table["b"] / 2 - 1 + more(table))
    return table.assign(state=np.where(ill, "ill", "well"))


@bp.density
def logistic(x: Any, y: Any) -> None:
    score = pm.Normal("intercept", 0, 2) + x[list("abcd")] @ pm.Normal("slope", 0, 2, shape=4)
    pm.Bernoulli("outcome", logit_p=score, observed=y)


@bp.density
def b_by_age(x: Any, y: Any) -> None:
    mu = pm.Normal("mu", 0, 3, shape=(2, 2))
    sigma = pm.HalfNormal("sigma", 3, shape=2)
    pm.Normal("a", mu[y, 0], sigma[0], observed=x["a"])
    pm.Normal("b", mu[y, 1] + pm.Normal("slope", 0, 1) * (x["age"] - 50) / 10, sigma[1], observed=x["b"])


@dataclass(frozen=True, eq=False)
class Trial:
    make: Maker
    density: Any = field(default_factory=lambda: bp.Gaussian(covariance="diagonal"))
    #: For a fault, the columns that its finding must name.
    columns: str | tuple[str, ...] = "a"
    options: dict[str, Any] = field(default_factory=dict)


_POISSON = bp.NaiveBayes(kinds={"a": "count"})
_FOUR = {"features": list("abcd")}

#: By the kind of finding that must come first, which ends at any comma.
FAULTS = {
    "skew": Trial(skew),
    "heavy tails": Trial(heavy_tails),
    "several humps": Trial(humps),
    "spike at zero": Trial(spike),
    "overdispersion": Trial(counts, _POISSON),
    "unequal spread": Trial(unequal_spread, bp.Gaussian(covariance="shared"), "c"),
    "dependence": Trial(dependence, columns="ac"),
    "covariate": Trial(aged, columns=("a", "age"), options=_FOUR),
    "covariate, declared": Trial(aged, b_by_age, ("a", "age")),
    "omitted column": Trial(omitted, columns="e", options=_FOUR),
    "omitted column, observed=y": Trial(partial(outcomes, more=lambda table: 0.8 * table["e"]), logistic, "e"),
    "curve": Trial(partial(outcomes, more=lambda table: 0.6 * table["b"] ** 2), logistic, "b"),
    "interaction": Trial(partial(outcomes, more=lambda table: 0.8 * table["a"] * table["c"]), logistic, "ac"),
}
SOUND = {
    **{f"{n:,} rows": Trial(partial(plain, n_rows=n)) for n in (60, 300, 3000)},
    "full covariance": Trial(dependence, bp.Gaussian()),
    "plug-in": Trial(plain, bp.Gaussian(), options={"estimate": "mle"}),
    "Poisson": Trial(partial(counts, alpha=1e9), _POISSON),
    "log-normal": Trial(skew, bp.NaiveBayes(kinds={"a": "lognormal"})),
    "idle columns left out": Trial(plain, options={"features": ["a", "b"]}),
    "30 columns": Trial(lambda rng: plain(rng).join(pd.DataFrame(rng.normal(size=(ROWS, 26))).add_prefix("x"))),
    "declared covariate": Trial(lambda rng: aged(rng, 0), b_by_age),
    "observed=y": Trial(outcomes, logistic),
    **{
        kind: Trial(case.make, verdict.FAMILIES[case.families[0]](), options=case.fit_options)
        for kind, case in verdict.SOUND.items()
        if "rows" not in kind and kind != "plain"
    },
    "discrete, TAN": Trial(verdict.discrete, bp.TAN()),
    "copies": Trial(verdict.copies),
}


def _fitted(trial: Trial, seed: int, **options: Any) -> tuple[bp.Fit, pd.DataFrame]:
    table = trial.make(np.random.default_rng(seed))
    with noting(hold=Notice):
        return bp.fit(trial.density, table, "state", seed=seed, progress=False, **trial.options, **options), table


@cache
def _declared_fit(trial: Trial) -> bp.Fit:
    return _fitted(trial, 10**6, estimate="map")[0]


def checked(trial: Trial, seed: int) -> bp.Check:
    if trial.density in (logistic, b_by_age):
        return _declared_fit(trial).check(trial.make(np.random.default_rng(seed)))
    fit, table = _fitted(trial, seed)
    return fit.check(table)


def comes_first(fault: str, check: bp.Check) -> bool:
    planted = (fault.partition(",")[0], set(FAULTS[fault].columns))
    return any((finding.kind, set(finding.columns)) == planted for finding in check.findings[:1])


def _kinds(checks: Iterable[bp.Check]) -> str:
    firsts = Counter(check.findings[0].kind if check.findings else "none" for check in checks)
    return ", ".join(f"{kind} {count}" for kind, count in firsts.items())


def main(runs: int | str = 40, first_seed: int | str = 4000) -> None:
    seeds = range(int(first_seed), int(first_seed) + int(runs))
    print(f"Checks that put the planted fault first, of {len(seeds)}")
    hits = []
    for fault, trial in FAULTS.items():
        missed = [check for seed in seeds if not comes_first(fault, check := checked(trial, seed))]
        hits.append(1 - len(missed) / len(seeds))
        print(f"{fault:28}{hits[-1]:5.0%}  {_kinds(missed)}", flush=True)
    print(f"Lowest: {min(hits):.0%}; target at least {LEAST_HITS:.0%} {'met' if min(hits) >= LEAST_HITS else 'MISSED'}")

    print(f"Sound models with any finding, of {len(seeds)}")
    alarms = []
    for kind, trial in SOUND.items():
        doubted = [check for seed in seeds if (check := checked(trial, seed)).findings]
        alarms.append(len(doubted) / len(seeds))
        print(f"{kind:28}{alarms[-1]:5.0%}  {_kinds(doubted)}", flush=True)
    outcome = "met" if np.mean(alarms) <= MOST_FALSE_ALARMS else "MISSED"
    print(f"All {len(SOUND) * len(seeds):,}: {np.mean(alarms):.1%}; target at most {MOST_FALSE_ALARMS:.0%} {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
