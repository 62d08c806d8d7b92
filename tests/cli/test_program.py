"""The program as a whole: start-up, pipes, model files, the demo and the manual's examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = pytest.mark.slow

MODEL = """
import pymc as pm
import bayesppl as bp

print("chatter")

@bp.density
def scores(x, y):
    mu = pm.Normal("mu", 0, 10, dims="label")
    pm.Normal("score", mu[y], 1, observed=x["score"])

@bp.density
def broken(x, y):
    pm.Normal("score", undefined[y], 1, observed=x["score"])

def bare(x, y):
    pass
"""


def test_help_imports_no_numerical_library():
    script = """
import sys
from bayesppl.cli import app
for command in ([], ["demo"], ["fit"], ["update"], ["rule"], ["decide"], ["report"], ["monitor"]):
    app([*command, "--help"], standalone_mode=False)
print("loaded:", *sorted({"numpy", "pandas", "pyarrow", "pymc", "numba", "matplotlib"} & set(sys.modules)))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert (output.count("Usage:"), output.splitlines()[-1]) == (8, "loaded:")


def test_version(shell):
    assert shell.ok("--version").stdout == f"bayesppl {bp.__version__}\n"


def test_closed_pipe_is_quiet_and_an_ascii_locale_changes_nothing(shell, month):
    month.sample(5000, replace=True, random_state=0).assign(region="nörth").to_csv("long.csv")
    command = [sys.executable, "-m", "bayesppl.cli", "decide", "fit.nc", "long.csv", "--no-spread", "--keep", "region"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ascii_only) as process:
        lines = [process.stdout.readline().decode() for _ in range(2)]
        process.stdout.close()
        assert not re.search("Error|Exception", process.stderr.read().decode())
    assert lines[1].startswith("nörth,")
    assert process.returncode == 0


@pytest.mark.parametrize(
    "line",
    [
        "fit history.csv --target bought -o ./history.csv",
        "update fit.nc month.csv -o fit.nc",
        "decide fit.nc month.csv -o link.csv",
        "decide fit.nc month.csv --loss loss.csv -o loss.csv",
        "rule fit.nc --minimax --calibrate month.csv -o month.csv",
        "report month.csv --fit fit.nc -o fit.nc",
        "monitor fit.nc history.csv --reference month.csv -o month.csv",
    ],
)
def test_an_input_is_never_overwritten(shell, files, line):
    Path("link.csv").symlink_to("month.csv")
    assert "also an input" in shell.error(line)
    assert all(Path(name).read_bytes() == content for name, content in files.items())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit history.csv --target bought -o nowhere/fit.nc", "Cannot write"),
        ("decide fit.nc month.csv -o list.xlsx", "writes CSV"),
        ("decide month.csv fit.nc", "not a whole saved fit"),
        ("decide fit.nc absent.csv", "Cannot read absent.csv"),
        ("decide fit.nc loss.csv", "'score' is not in the table"),
        ("decide fit.nc month.csv --model tan", "Leave out --model"),
    ],
)
def test_wrong_files(shell, line, message):
    assert message in shell.error(line)


def test_terminal_codes_in_labels_are_shown_not_obeyed(shell, history):
    history.replace("yes", "\x1b[2J[bold]yes").to_csv("odd.csv")
    result = shell.ok("fit odd.csv --target bought --model naive-bayes -o odd.nc")
    assert "\x1b" not in result.output
    assert "[bold]yes" in result.stdout


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("model.py:broken", "model.py, line 14: .*undefined"),
        ("model.py:bare", "Put @bp.density"),
        ("model.py:absent", "declares 'scores', 'broken'"),
        ("absent.py:scores", "Cannot read the model"),
        ("syntax.py:scores", "syntax.py, line 1: SyntaxError"),
        ("imports.py:scores", "imports.py, line 1: ModuleNotFoundError"),
    ],
)
def test_fault_in_a_model_file_is_one_message(shell, model, message):
    Path("model.py").write_text(MODEL)
    Path("syntax.py").write_text("def scores(:")
    Path("imports.py").write_text("import no_such_package")
    assert re.search(message, shell.error(f"fit history.csv --target bought --model {model} -o new.nc"))


def test_declared_density_from_a_file(shell, history, month):
    Path("model.py").write_text(MODEL)
    shell.ok("fit history.csv --target bought --model model.py:scores --chains 2 --tune 200 --seed 1 -o own.nc")
    assert "--model FILE.py:scores" in shell.error("decide own.nc month.csv")
    table = shell.table("decide own.nc month.csv --model model.py:scores")
    joint = []
    for _, scores in history.groupby("bought")["score"]:
        variance = 1 / (len(scores) + 1 / 100)
        joint.append((len(scores) + 1) * stats.norm.pdf(month["score"], variance * scores.sum(), np.sqrt(1 + variance)))
    # Each mean has a Monte Carlo error of about 0.1 / √2000, and the probability moves by under 0.4 of that.
    np.testing.assert_allclose(table["p_yes"], joint[1] / np.sum(joint, axis=0), atol=0.005)


def test_demo(shell):
    output = shell.ok("demo").stdout
    assert re.findall(r"(?m)^\d\. (.*)", output) == ["The data", "The model", "What each rule decided", "The report"]
    assert "Sampling looks sound" in output
    assert re.search("Minimum error +Minimum risk +Reject +Neyman-Pearson +Minimax", output)
    errors = re.search(r"error when decided(.*)", output)[1].replace("%", "").split()
    # Always saying benign would be wrong for 37%.
    assert len(errors) == 5
    assert max(map(float, errors)) < 12
    assert "R-hat" in Path("bayesppl-report.html").read_text(encoding="utf-8")


def test_examples_in_the_manual(shell):
    page = (Path(__file__).parents[2] / "docs" / "files-and-command-line.md").read_text(encoding="utf-8")
    session = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, session)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            shell.ok(line.partition("  #")[0].removeprefix("bayesppl "))
    assert Path("list.csv").read_text().startswith("customer,action,reason,p_no,p_yes")
    assert Path("report.html").stat().st_size > 10_000
