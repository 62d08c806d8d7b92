"""The command `demo`: the whole job on the Wisconsin breast cancer data that scikit-learn ships."""

import textwrap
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
from ..prediction import Prediction
from .messages import say, show
from .outputs import require_free

_SEED = 1
#: The width of the table of rules, which the text keeps to.
_WIDTH = 100
#: Size, texture and two aspects of shape, which say little about one another within a diagnosis.
_COLUMNS = ["worst radius", "worst texture", "worst smoothness", "worst symmetry"]
#: The costs of a missed cancer and of a false alarm, made up for the example.
_MISS, _ALARM = 10, 1
_LOSS = Loss({"benign": {"benign": 0, "malignant": _MISS}, "malignant": {"benign": _ALARM, "malignant": 0}})


@density
def nuclei(x: Any, y: Any) -> None:
    """Positive, skewed measurements of cell nuclei, with a median and a scatter for each diagnosis."""
    pm.modelcontext(None).add_coord("measure", _COLUMNS)
    log_median = pm.Normal("log_median", np.log(x.train[_COLUMNS].median().to_numpy()), 0.5, dims=("label", "measure"))
    sigma = pm.HalfNormal("sigma", 0.5, dims=("label", "measure"))
    pm.LogNormal("measures", log_median[y], sigma[y], observed=x[_COLUMNS])


def run_demo(output: Path) -> None:
    require_free(output)
    source = load_breast_cancer(as_frame=True)
    rows = source.data[_COLUMNS].assign(diagnosis=source.target_names[source.target])
    training, test = train_test_split(rows, test_size=0.4, stratify=rows["diagnosis"], random_state=_SEED)
    _tell(
        "1. The data",
        f"The Wisconsin breast cancer data describe the cell nuclei in {len(rows)} biopsies, of which "
        f"{(rows['diagnosis'] == 'malignant').sum()} were malignant. We take the size, texture, smoothness and "
        f"symmetry of the nuclei, learn from {len(training)} biopsies, and keep {len(test)} to judge the decisions.",
    )
    _tell(
        "2. The model",
        "A PyMC model of four lines says that each measurement is log-normal, with a median and a scatter of its own "
        "for each diagnosis. NUTS samples those parameters, and ArviZ checks the sampling.",
    )
    say("Compiling and sampling. The first run takes about a minute ...")
    fitted = fit(nuclei, training, "diagnosis", seed=_SEED, progress=False)
    prediction = fitted.predict(test)
    _tell(None, *str(fitted.diagnostics).splitlines()[:1], _closest_call(prediction.corrected))
    rules = {
        "Minimum error": MinError(),
        "Minimum risk": MinRisk(_LOSS),
        "Reject": Reject(min_proba=0.9, action="refer"),
        "Neyman-Pearson": NeymanPearson("malignant", alpha=0.05).calibrate_from_model(fitted),
        "Minimax": Minimax(_LOSS).calibrate_from_model(fitted),
    }
    _tell(
        "3. What each rule decided",
        f"Say that a missed cancer costs {_MISS} and a false alarm {_ALARM}. Five rules act on the same probabilities:",
        *(f"- {name}: {describe(rule).sentence}" for name, rule in rules.items()),
    )
    table = pd.DataFrame(
        {name: _figures(evaluate(prediction, test["diagnosis"], rule)) for name, rule in rules.items()}
    )
    show(f"{table.to_string()}\n")
    source_of_thresholds = (
        "rows simulated from the model, so their promises are only as good as the model"
        if fitted.correction is None
        else "the training rows, each scored as if it were new"
    )
    _tell(
        None,
        "The rules that know the costs accept more false alarms to miss fewer cancers. The last two set their "
        f"thresholds on {source_of_thresholds}.",
    )
    report(fitted, rules["Minimum risk"], test, output, seed=_SEED)
    _tell(
        "4. The report",
        "A page for the person who signs says what the minimum-risk rule costs, and whether to trust it. Open it in a "
        "browser:",
    )
    show(output.resolve())


def _tell(heading: str | None, *paragraphs: str) -> None:
    lines = [textwrap.fill(text, _WIDTH, subsequent_indent="  " if text[0] == "-" else "") for text in paragraphs]
    show("\n".join([heading, *lines, ""] if heading else [*lines, ""]))


def _closest_call(prediction: Prediction) -> str:
    at = int(np.abs(prediction.proba.sel(label="malignant").values - 0.5).argmin())
    proba, (lower, upper) = (
        own.sel(label="malignant").values[0] for own in (prediction[at].proba, prediction[at].interval())
    )
    return (
        f"Each biopsy now gets a probability, with a 90% interval. The closest call is {proba:.0%} malignant, "
        f"somewhere between {lower:.0%} and {upper:.0%}."
    )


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
