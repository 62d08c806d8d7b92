"""The command `demo`: the whole job on the Wisconsin breast cancer data that scikit-learn ships."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from ..assessment.evaluation import Evaluation, evaluate
from ..decisions.loss import Loss
from ..decisions.min_error import MinError
from ..decisions.min_risk import MinRisk
from ..decisions.minimax import Minimax
from ..decisions.neyman_pearson import NeymanPearson
from ..decisions.reject import Reject
from ..densities.declared import density
from ..fitting.training import fit
from .messages import say, show
from .outputs import require_free

_SEED = 1
#: Size, its unevenness, and three aspects of texture and shape. Their logarithms are close to normal.
_MEASURES = ["worst radius", "radius error", "worst texture", "worst smoothness", "worst compactness"]
_COLUMNS = [f"log {name}" for name in _MEASURES]
_MISS, _ALARM = 10, 1
_LOSS = Loss({"benign": {"benign": 0, "malignant": _MISS}, "malignant": {"benign": _ALARM, "malignant": 0}})


@density
def nuclei(x: Any, y: Any) -> None:
    """Correlated, heavy-tailed measurements of cell nuclei: each diagnosis has its own centre, and they share a shape."""
    pm.modelcontext(None).add_coord("measure", _COLUMNS)
    centre, scale = x.train[_COLUMNS].mean().to_numpy(), x.train[_COLUMNS].std().to_numpy()
    shift = pm.Normal("shift", 0, 2, dims=("label", "measure"))
    shape = pm.LKJCholeskyCov("shape", n=len(_COLUMNS), eta=2, sd_dist=pm.HalfNormal.dist(1), compute_corr=False)
    chol = scale[:, None] * pm.expand_packed_triangular(len(_COLUMNS), shape)
    pm.MvStudentT("measures", nu=8, mu=centre + scale * shift[y], chol=chol, observed=x[_COLUMNS])


def run_demo(output: Path) -> None:
    from ..reporting.page import report

    require_free(output)
    training, calibration, test = _biopsies()
    show(
        f"Wisconsin breast cancer data: {len(training)} biopsies to learn from, {len(calibration)} to calibrate rules "
        f"on, and {len(test)} held out to judge them."
    )
    say("Compiling the model and sampling it with NUTS ...")
    fitted = fit(nuclei, training, "diagnosis", draws=500, tune=500, seed=_SEED)
    show(f"\n{fitted}\n")
    scored, truth = fitted.predict(calibration), calibration["diagnosis"]
    rules = {
        "Minimum error": MinError(),
        "Minimum risk": MinRisk(_LOSS),
        "Reject": Reject(min_proba=0.9, action="refer"),
        "Neyman-Pearson": NeymanPearson("malignant", alpha=0.05).calibrate(scored, truth),
        "Minimax": Minimax(_LOSS).calibrate(scored, truth),
    }
    prediction = fitted.predict(test)
    table = pd.DataFrame(
        {name: _figures(evaluate(prediction, test["diagnosis"], rule)) for name, rule in rules.items()}
    )
    show(
        f"On the held-out rows, where a missed cancer costs {_MISS} and a false alarm {_ALARM}:\n\n{table.to_string()}\n"
    )
    for name, rule in rules.items():
        show(f"{name}: {rule._policy()}")
    report(fitted, rules["Minimum risk"], test, output, seed=_SEED)
    show(f"\nWrote the report on the minimum-risk rule to {output}")


def _biopsies() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    source = load_breast_cancer(as_frame=True)
    rows = np.log(source.data[_MEASURES]).set_axis(_COLUMNS, axis=1)
    rows["diagnosis"] = source.target_names[source.target]
    training, rest = train_test_split(rows, train_size=0.45, stratify=rows["diagnosis"], random_state=_SEED)
    calibration, test = train_test_split(rest, train_size=0.4, stratify=rest["diagnosis"], random_state=_SEED)
    return training, calibration, test


def _figures(evaluation: Evaluation) -> dict[str, str]:
    counts = evaluation.confusion.to_pandas()
    missed, alarms = counts.loc["malignant", "benign"], counts.loc["benign", "malignant"]
    decided = counts[["benign", "malignant"]].to_numpy().sum()
    return {
        "cancers missed": f"{missed} of {counts.loc['malignant'].sum()}",
        "false alarms": f"{alarms} of {counts.loc['benign'].sum()}",
        "referred": str(counts.to_numpy().sum() - decided),
        "error when decided": f"{evaluation.error.value:.1%}",
        "mean loss when decided": f"{(_MISS * missed + _ALARM * alarms) / decided:.3f}",
    }
