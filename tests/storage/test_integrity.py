"""A saved file gives the answers that were saved in it, or an error."""

import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pytest
import xarray as xr

import bayesppl as bp

RELEASED = Path(__file__).parents[1] / "saved" / "fit1-rule1"


@pytest.fixture
def saved(two_clouds, tmp_path):
    fit = bp.fit(bp.Gaussian(), two_clouds, "state", seed=1, draws=10)
    fit.save(tmp_path / "fit.nc")
    return fit, tmp_path / "fit.nc"


@pytest.mark.slow
def test_a_file_that_arviz_has_open_is_read_afresh(saved, two_clouds):
    _, path = saved
    other = bp.fit(bp.Gaussian(), two_clouds.assign(u=-two_clouds["u"]), "state", draws=10)
    with az.from_netcdf(path), xr.open_datatree(path):
        other.save(path)
        np.testing.assert_array_equal(bp.load(path).predict(two_clouds).proba, other.predict(two_clouds).proba)


def test_damage_anywhere_is_refused(saved):
    (_, path), rng = saved, np.random.default_rng(0)
    whole = path.read_bytes()
    for start in rng.integers(len(whole) - 60, size=200):
        path.write_bytes(whole[:start] + bytes([whole[start] ^ 1 << rng.integers(8)]) + whole[start + 1 :])
        with pytest.raises(bp.InputError, match="damaged"):
            bp.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["array", "draws", "outline", "version", "checksums"])
def test_an_edit_that_leaves_valid_netcdf_is_refused(saved, part):
    _, path = saved
    with h5py.File(path, "r+") as file:
        if part in ("array", "draws"):
            values = file["bayesppl/array0" if part == "array" else "posterior/mu"]
            values[...] = values[...] + 1
        elif part == "outline":
            file["bayesppl"].attrs["outline"] = file["bayesppl"].attrs["outline"].replace("well", "weld")
        elif part == "version":
            file.attrs["bayesppl_format"] = 1
        else:
            del file.attrs["bayesppl_checksums"]
    with pytest.raises(bp.InputError, match=r"damaged.*(content does not match|bayesppl_checksums)"):
        bp.load(path)


def test_a_file_that_was_compressed_and_given_another_group_still_loads(saved, two_clouds, tmp_path):
    fit, path = saved
    tree = xr.load_datatree(path)
    tree["notes"] = xr.Dataset({"score": 1.0})
    tree.to_netcdf(tmp_path / "again.nc", encoding={"/posterior": {"mu": {"zlib": True}}})
    np.testing.assert_array_equal(
        bp.load(tmp_path / "again.nc").predict(two_clouds).proba, fit.predict(two_clouds).proba
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on the size of a file.")
def test_a_failed_write_is_one_error_and_keeps_the_old_file(saved):
    _, path = saved
    before = path.read_bytes()
    program = """
import resource, sys, bayesppl as bp
fit, rule = bp.load(sys.argv[1]), bp.MinError()
resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
for thing in (fit, rule):
    try:
        thing.save(sys.argv[1])
    except bp.InputError as error:
        print(isinstance(error, OSError), error)
"""
    run = subprocess.run([sys.executable, "-B", "-c", program, path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count(f"True Cannot write {path}: File too large. The older file there is unchanged") == 2
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def edited(path, to, *keys, value):
    state = place = json.loads(path.read_bytes())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    to.write_text(json.dumps(state, sort_keys=True))
    return to


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "keys", "value"),
    [
        (bp.NeymanPearson("ill", alpha=0.2), ["arguments", "alpha"], 0.01),
        (bp.NeymanPearson("ill", alpha=0.2), ["arguments", "delta"], 0.05),
        (bp.NeymanPearson("ill", alpha=0.2), ["arguments", "null"], "well"),
        (bp.NeymanPearson("ill", alpha=0.2), ["calibration", "figures", "log_threshold"], 3),
        (bp.NeymanPearson("ill", alpha=0.2), ["checksum"], None),
        (bp.Reject(bp.NeymanPearson("ill", alpha=0.2), cost=1), ["arguments", "rule", "arguments", "alpha"], 0.1),
        (bp.MinRisk({"a": 1, "b": {"ill": 0, "well": 3}}, max_share={"b": 0.2}), ["arguments", "max_share", 0, 1], 0.1),
        (bp.Minimax(), ["calibration", "figures", "label_risks", 0], 0),
    ],
)
def test_a_calibration_that_belongs_to_other_arguments_is_refused(saved, tmp_path, rule, keys, value):
    rule.calibrate_from_model(saved[0]).save(tmp_path / "rule.json")
    with pytest.raises(bp.InputError, match="calibration does not belong"):
        bp.load_rule(edited(tmp_path / "rule.json", tmp_path / "edited.json", *keys, value=value))


@pytest.mark.parametrize(
    ("name", "argument"),
    [("neyman-pearson.json", "alpha"), ("neyman-pearson.json", "delta"), ("variants/from-model.json", "alpha")],
)
def test_a_tighter_promise_in_a_file_without_a_checksum_is_refused(tmp_path, name, argument):
    with pytest.raises(bp.InputError, match="calibration does not belong"):
        bp.load_rule(edited(RELEASED / name, tmp_path / "edited.json", "arguments", argument, value=0.01))


def test_what_no_calibration_rests_on_may_be_edited(saved, tmp_path):
    bp.Reject(bp.NeymanPearson("ill", alpha=0.2), cost=1).calibrate_from_model(saved[0]).save(tmp_path / "rule.json")
    assert bp.load_rule(edited(tmp_path / "rule.json", tmp_path / "new.json", "arguments", "cost", value=2)).cost == 2
