"""What an earlier release saved still opens, gives the answers that it gave then, and goes on learning."""

import io
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.densities import Gaps
from bayesppl.fitting import record_of
from bayesppl.storage import FIT_FORMAT, RULE_FORMAT

from . import write_files
from .write_files import known_normals, load_fit

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning", "ignore::bayesppl.ApproximationWarning")


#: Two tests ask about each file.
figures_of = cache(write_files.figures_of)
CURRENT = f"fit{FIT_FORMAT.version}-rule{RULE_FORMAT.version}"


def files(*patterns):
    paths = sorted(path for pattern in patterns for path in HERE.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(HERE).as_posix())


@pytest.fixture(scope="module")
def saved_again(tmp_path_factory):
    """From a file to its copy in the current format, beside copies of the rows and of the fit that rules decide for."""
    root = tmp_path_factory.mktemp("again")

    @cache
    def save(path):
        again = root / path.relative_to(HERE)
        again.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path.with_name("answers.csv"), again.parent)
        if path.suffix == ".json":
            save(path.with_name("gaussian.nc"))
        (bp.load_rule if path.suffix == ".json" else load_fit)(path).save(again)
        return again

    return save


@files("*/*.nc")
def test_a_saved_fit(path):
    rows, fit = pd.read_csv(path.with_name("answers.csv")), load_fit(path)
    np.testing.assert_allclose(fit.predict(rows).proba.sel(label="worn"), rows[path.name], rtol=1e-6)
    if not (fit.diagnostics.sampled or path.stem.startswith("known")):
        assert fit.update(rows.assign(state="new")).labels == ("fine", "new", "worn")


@pytest.mark.slow
@files("*/*.json")
def test_a_saved_rule(path):
    rows = pd.read_csv(path.with_name("answers.csv"))
    decision = bp.load_rule(path).decide(load_fit(path.with_name("gaussian.nc")).predict(rows), rows)
    assert list(decision.action.values) == list(rows[path.name])


@pytest.mark.slow
@files("*/**/*.nc", "*/**/*.json")
def test_actions_intervals_stability_regret_and_typicality_are_those_of_the_release(path):
    recorded = pd.read_csv(path.with_name("figures.csv"), index_col=["file", "row"]).loc[path.name]
    expected, found = (table.dropna(axis="columns", how="all") for table in (recorded, figures_of(path)))
    if "fit1-rule1" in path.parts and path.stem in ("auto", "stack"):  # Their draws now allow for more.
        expected, found = (table.drop(columns=["stability", "regret", "lower", "upper"]) for table in (expected, found))
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_names=False, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@files(f"{CURRENT}/**/*.nc")
def test_saving_a_fit_again_writes_the_same_fields(path, saved_again):
    """So no field of the format has changed its name, its place or its value."""
    before, after = (xr.load_dataset(file, group="bayesppl") for file in (path, saved_again(path)))
    assert json.loads(after.attrs["outline"]) == json.loads(before.attrs["outline"])
    xr.testing.assert_allclose(after, before, rtol=1e-9)


@files(f"{CURRENT}/**/*.json")
def test_saving_a_rule_again_writes_the_same_fields(path, tmp_path):
    bp.load_rule(path).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(path.read_bytes())


@pytest.mark.slow
@files("*/**/*.nc", "*/**/*.json")
def test_a_file_saved_again_in_the_current_format_gives_the_same_figures(path, saved_again):
    pd.testing.assert_frame_equal(figures_of(saved_again(path)), figures_of(path))


@files("*/variants/for-known.rule")
def test_a_saved_rule_knows_the_same_known_densities_declared_again(path):
    """Under N(0, 1) against N(1, 2), a type I error of 10% calls a row worn above 1.39 and below -2.06."""
    decision = bp.load_rule(path).decide(known_normals().predict({"u": [-2.2, -1.9, 1.3, 1.5]}))
    assert list(decision.action.values) == ["worn", "fine", "fine", "worn"]


@files("*/variants/shell.fit")
def test_a_fit_from_the_shell_reads_later_files_as_it_read_the_first(path):
    result = CliRunner().invoke(app, ["decide", str(path), str(path.with_suffix(".txt"))], catch_exceptions=False)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), pd.read_csv(path.with_suffix(".csv")))


def test_a_fit_of_format_2_still_takes_an_unknown_level_for_a_gap():
    rows = pd.DataFrame({"test": ["a", "b", None, "a", None, None], "y": list("uuuvvv")})
    record = record_of(bp.fit(bp.NaiveBayes(), rows, "y", missing="informative"))
    with pytest.warns(bp.DataWarning, match="outside its levels"):
        values = record.encode(pd.DataFrame({"test": ["new", None]}))
    saved = FIT_FORMAT.migrated({"options": {}, "gaps": record.gaps.state()}, 2)
    unknown, gap = Gaps.restored(saved["gaps"], record.options).log_density(values)
    np.testing.assert_array_equal(unknown, gap)
