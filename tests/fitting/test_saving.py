import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesppl as bp

ROWS = pd.DataFrame({"km/h": [1.0, 2, 3, 5, 6, 8], "色泽": [*"青青黑黑白黑"], "y": [True] * 3 + [False] * 3})


@pytest.fixture
def saved(tmp_path):
    bp.fit(bp.NaiveBayes(), ROWS, "y", class_prior={True: 0.2, False: 0.8}).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.slow
def test_names_labels_and_prior_survive(saved):
    fit = bp.load(saved)
    assert (fit.features, fit.target, list(fit.class_prior.values)) == (("km/h", "色泽"), "y", [0.8, 0.2])
    assert [type(label) for label in fit.labels] == [bool, bool]
    xr.testing.assert_equal(fit.predict(ROWS).interval(), bp.load(saved).predict(ROWS).interval())


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_says_so(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(bp.InputError, match="truncated"):
        bp.load(saved)


def test_other_files_are_named(saved, tmp_path):
    xr.Dataset({"a": ("b", np.arange(3))}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(bp.InputError, match="not a fit"):
        bp.load(tmp_path / "other.nc")
    with pytest.raises(bp.InputError, match="no file"):
        bp.load(tmp_path / "absent.nc")
    with pytest.raises(bp.InputError, match="Cannot write"):
        bp.load(saved).save(tmp_path / "absent" / "fit.nc")
    tree = xr.load_datatree(saved)
    tree.attrs["bayesppl_format"] = 99
    tree.to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    with pytest.raises(bp.InputError, match="version 99"):
        bp.load(tmp_path / "newer.nc")


@pytest.mark.slow
def test_an_interrupted_save_leaves_the_old_file_whole(saved, monkeypatch):
    def interrupted(path, content):
        path.write_text("half")
        raise KeyboardInterrupt

    before, fit = saved.read_bytes(), bp.load(saved)
    monkeypatch.setattr(type(saved), "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
