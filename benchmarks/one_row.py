"""How long a policy takes to decide one row, against a fit and a rule.

To compare with another release, run this file with that release on the path. Without `bp.Policy`, it times the rest.
"""

import time
import warnings
from collections.abc import Callable

from sklearn.datasets import load_breast_cancer, load_iris

import bayesppl as bp

CALLS, ROUNDS = 100, 15


def milliseconds(jobs: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The least CPU time of each, in rounds that take turns, so that a busy machine slows all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            started = time.process_time()
            for _ in range(CALLS):
                job()
            best[name] = min(best[name], (time.process_time() - started) / CALLS * 1000)
    return best


def one_row(density: object, load: Callable) -> None:
    table = load(as_frame=True).frame
    fit, rule, row = bp.fit(density, table, "target", seed=1, progress=False), bp.MinError(), table.iloc[[3]]
    jobs = {"fit and rule, as a table": lambda: rule.decide(fit.predict(row)).to_pandas(spread=False)}
    if hasattr(bp, "Policy"):
        policy = bp.Policy(fit, rule)
        jobs["policy, as a table"] = lambda: policy.decide(row).to_pandas(spread=False)
        jobs["policy, the action"] = lambda: policy.decide(row).action
    times = milliseconds(jobs)
    shown = (f"{name} {own:.2f} ms ({own / next(iter(times.values())):.2f})" for name, own in times.items())
    print(f"{type(density).__name__}, {len(fit.features)} columns:", "; ".join(shown), flush=True)


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    for density in (bp.Gaussian(), bp.Auto()):
        for load in (load_iris, load_breast_cancer):
            one_row(density, load)


if __name__ == "__main__":
    main()
