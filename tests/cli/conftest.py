import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app, arguments


def customers(n, seed):
    rng = np.random.default_rng(seed)
    buys = rng.random(n) < 0.35
    return pd.DataFrame(
        {
            "id": [f"{at:06}" for at in range(n)],
            "score": rng.normal(2.0 * buys).round(2),
            "amount": rng.integers(100, 3000, n) + 300 * buys,
            "region": np.where(rng.random(n) < 0.3 + 0.3 * buys, "nörth", "south"),
            "bought": np.where(buys, "yes", "no"),
        }
    )


class Shell:
    """Runs `bayesppl` in this process, in the current folder."""

    def run(self, line):
        return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)

    def ok(self, line):
        result = self.run(line)
        assert result.exit_code == 0, result.stderr
        return result

    def table(self, line, **options):
        return pd.read_csv(io.StringIO(self.ok(line).stdout), **options)

    def error(self, line):
        """The one message of a command that fails without printing results."""
        result = self.run(line)
        assert (result.exit_code, result.stdout, f"\n{result.stderr}".count("\nError: ")) == (1, "", 1), result.stderr
        return result.stderr.partition("Error: ")[2]


@pytest.fixture(scope="session")
def history():
    return customers(300, 1)


@pytest.fixture(scope="session")
def month():
    return customers(120, 2)


@pytest.fixture(scope="session")
def files(tmp_path_factory, history, month):
    folder = tmp_path_factory.mktemp("files")
    history.to_csv(folder / "history.csv", index=False)
    month.to_csv(folder / "month.csv", index=False)
    (folder / "loss.csv").write_text("action,no,yes\ncall,2,-8\nskip,0,0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Shell().ok("fit history.csv --target bought --model naive-bayes --draws 50 --seed 1 -o fit.nc")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="session")
def load():
    """`bp.load`, opening each distinct file once: that is most of a small command's time."""
    opened = {}

    def load_once(path, density=None):
        key = (Path(path).read_bytes(), density)
        if key not in opened:
            opened[key] = bp.load(path, density)
        return opened[key]

    return load_once


@pytest.fixture
def shell(files, load, tmp_path, monkeypatch):
    """In a folder that holds history.csv, month.csv, loss.csv and fit.nc."""
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arguments, "load", load)
    return Shell()
