import re
from pathlib import Path

import pandas as pd
import pytest

LINE = "monitor fit.nc new.csv --reference month.csv -o page.html"


@pytest.fixture
def new(history):
    return history.drop(columns="bought").assign(day=["14.01.2027", "03.02.2027"] * 150)


def test_sound_rows_exit_with_0(shell, new):
    new.to_csv("new.csv", index=False)
    assert "These rows need no attention." in shell.ok(LINE).stdout
    assert "These rows need no attention." in Path("page.html").read_text(encoding="utf-8")


def test_a_period_that_needs_attention_exits_with_3(shell, new):
    new.loc[1::2, "amount"] *= 100
    new.to_csv("new.csv", index=False, sep=";")
    result = shell.run(f"{LINE} --by Day --loss loss.csv")
    assert result.exit_code == 3, result.stderr
    assert "1 of 2 periods needs attention: 2027-02." in result.stdout
    assert "Column amount is above" in Path("page.html").read_text(encoding="utf-8")


def test_the_advised_option_can_be_pasted(shell, history):
    pd.concat([history, *[history.query("bought == 'yes'")] * 2]).to_csv("new.csv", index=False)
    result = shell.run(LINE)
    assert result.exit_code == 3, result.stderr
    option = re.search(r"--class-prior\s+\S+", result.stdout)[0]
    assert "need no attention" in shell.ok(f"{LINE} {option}").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LINE} --by week", "'week' is not in"),
        ("monitor fit.nc month.csv --reference new.csv -o page.html", "'bought' is not in"),
        (f"{LINE} --groups clinic", "'clinic' is not in"),
    ],
)
def test_an_error_exits_with_1_and_writes_no_page(shell, new, line, message):
    new.to_csv("new.csv", index=False)
    assert message in shell.error(line)
    assert not Path("page.html").exists()


def test_october_keeps_its_zero(shell, new):
    new.assign(day=["2024.10", "2024.11", "2024.12"] * 100).to_csv("new.csv", index=False)
    assert re.findall(r"2024\S\d+", shell.ok(f"{LINE} --by day").stdout) == ["2024-10", "2024-11", "2024-12"]
