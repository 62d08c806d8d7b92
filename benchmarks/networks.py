"""TAN against pyAgrum's classifier, and what missing cells and intervals cost."""

import warnings

import numpy as np
import pandas as pd

import bayesppl as bp

from .timing import best_seconds, show_ratio

N_ROWS, N_COLUMNS = 20_000, 36


def binary_chain(seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Each column tends to repeat the one before it, more so under one label."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=N_ROWS)
    flips = rng.random((N_ROWS, N_COLUMNS)) < np.where(y == 1, 0.2, 0.35)[:, None]
    columns = [f"x{at}" for at in range(N_COLUMNS)]
    return pd.DataFrame(flips.cumsum(axis=1) % 2, columns=columns), pd.Series(y, name="label")


def against_pyagrum() -> None:
    (x, y), (new, _) = binary_chain(0), binary_chain(1)
    found = {}

    def ours() -> None:
        found["ours"] = bp.fit(bp.TAN(), x, y).predict(new).proba.values

    def peer() -> None:
        classifier = createBNClassifier(learningMethod="TAN", prior="Smoothing", priorWeight=1).fit(x, y)
        classifier.threshold_ = 0.5  # Otherwise it bends its probabilities round a threshold of its own.
        found["peer"] = classifier.predict_proba(new)

    with warnings.catch_warnings(action="ignore"):
        from pyagrum.skbn import createBNClassifier

        peer_seconds = best_seconds(peer, 1, warm_up=False)
    show_ratio("TAN fit and predict against pyAgrum", best_seconds(ours, 5), peer_seconds, 30)
    print(f"  largest difference in a probability: {np.abs(found['ours'] - found['peer']).max():.1e}")


def missing_cells_and_intervals() -> None:
    (x, y), (new, _) = binary_chain(0), binary_chain(1)
    holes = new.mask(np.random.default_rng(2).random(new.shape) < 0.2)  # Nearly every row has its own pattern.
    for density in (bp.TAN(), bp.AODE(), bp.BayesNet()):
        fit = bp.fit(density, x, y, seed=0, progress=False)
        jobs = {
            "fit": lambda density=density: bp.fit(density, x, y),
            "predict": lambda fit=fit: fit.predict(new),
            "with 20% missing": lambda fit=fit: fit.predict(holes),
            "intervals for 250 rows": lambda fit=fit: fit.predict(new.iloc[:250]).interval(),
        }
        times = ", ".join(f"{what} {best_seconds(job, 1):.3g} s" for what, job in jobs.items())
        print(f"{type(density).__name__}: {times}", flush=True)


def main() -> None:
    against_pyagrum()
    missing_cells_and_intervals()


if __name__ == "__main__":
    main()
