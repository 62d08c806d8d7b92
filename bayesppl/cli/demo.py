"""The command `demo`: the whole job on the Wisconsin breast cancer data that scikit-learn ships."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from .. import density, fit, report
from ..decisions import Loss, MinError, Minimax, MinRisk, NeymanPearson, Reject, describe
from ..evaluation import Evaluation, evaluate
from .messages import say, show
from .outputs import require_free

_SEED = 1
#: Size, texture and two aspects of shape, which say little about one another within a diagnosis.
_COLUMNS = ["worst radius", "worst texture", "worst smoothness", "worst symmetry"]
#: The costs of a missed cancer and of a false alarm, made up for the example.
_MISS, _ALARM = 10, 1
_LOSS = Loss({"benign": {"benign": 0, "malignant": _MISS}, "malignant": {"benign": _ALARM, "malignant": 0}})


@density
def nuclei(x: Any, y: Any) -> None:
    """Positive, skewed measurements of cell nuclei, with a median and a spread for each diagnosis."""
    pm.modelcontext(None).add_coord("measure", _COLUMNS)
    log_median = pm.Normal("log_median", np.log(x.train[_COLUMNS].median().to_numpy()), 0.5, dims=("label", "measure"))
    spread = pm.HalfNormal("spread", 0.5, dims=("label", "measure"))
    pm.LogNormal("measures", log_median[y], spread[y], observed=x[_COLUMNS])


def run_demo(output: Path) -> None:
    require_free(output)
    source = load_breast_cancer(as_frame=True)
    rows = source.data[_COLUMNS].assign(diagnosis=source.target_names[source.target])
    training, test = train_test_split(rows, test_size=0.4, stratify=rows["diagnosis"], random_state=_SEED)
    show(f"Wisconsin breast cancer data: {len(training)} biopsies to learn from, and {len(test)} held out.")
    say("Compiling the model and sampling it with NUTS ...")
    fitted = fit(nuclei, training, "diagnosis", seed=_SEED)
    show(f"\n{fitted}\n")
    rules = {
        "Minimum error": MinError(),
        "Minimum risk": MinRisk(_LOSS),
        "Reject": Reject(min_proba=0.9, action="refer"),
        "Neyman-Pearson": NeymanPearson("malignant", alpha=0.05).calibrate_from_model(fitted),
        "Minimax": Minimax(_LOSS).calibrate_from_model(fitted),
    }
    prediction = fitted.predict(test)
    table = pd.DataFrame(
        {name: _figures(evaluate(prediction, test["diagnosis"], rule)) for name, rule in rules.items()}
    )
    show(f"On the held-out rows, where a missed cancer costs {_MISS} and a false alarm {_ALARM}:")
    show(f"\n{table.to_string()}\n")
    for name, rule in rules.items():
        show(f"{name}: {describe(rule).sentence}")
    show("The last two are calibrated from the model, so their promises are only as good as the model.")
    report(fitted, rules["Minimum risk"], test, output, seed=_SEED)
    show(f"\nWrote the report on the minimum-risk rule to {output}")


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
