"""What an earlier release saved still opens, gives the answers that it gave then, and goes on learning."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore:The sampling has problems", "ignore:Few draws carry")


def files(suffix):
    return pytest.mark.parametrize(
        "path", sorted(HERE.glob(f"*/*{suffix}")), ids=lambda path: f"{path.parent.name}/{path.name}"
    )


@files(".nc")
def test_a_saved_fit(path):
    rows = pd.read_csv(path.with_name("answers.csv"))
    density = runpy.run_path(str(HERE / "write_files.py"))["declared"] if path.stem == "declared" else None
    fit = bp.load(path, density)
    prediction = fit.predict(rows)
    np.testing.assert_allclose(prediction.proba.sel(label="worn"), rows[path.name], rtol=1e-6)
    assert np.isfinite(prediction.interval()).all()
    if not (fit.diagnostics.sampled or path.stem.startswith("known")):
        assert fit.update(rows.assign(state="new")).labels == ("fine", "new", "worn")


@files(".json")
def test_a_saved_rule(path):
    rows = pd.read_csv(path.with_name("answers.csv"))
    decision = bp.load_rule(path).decide(bp.load(path.with_name("gaussian.nc")).predict(rows), rows)
    assert list(decision.action.values) == list(rows[path.name])
