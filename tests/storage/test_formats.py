"""The formats have field names of their own, and older content goes through each migration in turn."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.storage import FIT_FORMAT, RULE_FORMAT, Saved, from_state, state_of


@dataclass
class Before:
    centre: Annotated[float, Saved("mean")]
    names: Annotated[tuple, Saved("names", tuple)]
    scratch: int


@dataclass
class After:
    labels: Annotated[tuple, Saved("names", tuple)]
    location: Annotated[float, Saved("mean")]


def test_fields_can_be_renamed_and_reordered():
    assert state_of(Before(1.5, ("a",), 7)) == {"mean": 1.5, "names": ("a",)}
    assert from_state(After, {"mean": 1.5, "names": ["a"]}) == After(("a",), 1.5)


def test_an_older_rule_goes_through_the_migrations_that_it_lacks(tmp_path, monkeypatch):
    def changed(state, by):
        return state | {"arguments": state["arguments"] | {"cost": by(state["arguments"]["cost"])}}

    steps = (lambda state: changed(state, lambda cost: cost + 1), lambda state: changed(state, lambda cost: cost * 10))
    for version in range(3):
        monkeypatch.setitem(vars(RULE_FORMAT), "migrations", steps[:version])
        bp.Reject(cost=1).save(tmp_path / f"{version}.json")
    assert [bp.load_rule(tmp_path / f"{version}.json").cost for version in range(3)] == [20, 10, 1]
    monkeypatch.undo()
    with pytest.raises(bp.InputError, match="Upgrade bayesppl"):
        bp.load_rule(tmp_path / "2.json")


def test_an_older_fit_is_migrated(tmp_path, monkeypatch):
    bp.fit(bp.NaiveBayes(), pd.DataFrame({"x": [*"uv"], "y": [*"ab"]}), "y", draws=5).save(tmp_path / "fit.nc")
    renaming = (lambda state: state | {"layout": state["layout"] | {"target": "migrated"}},)
    monkeypatch.setitem(vars(FIT_FORMAT), "migrations", FIT_FORMAT.migrations + renaming)
    assert bp.load(tmp_path / "fit.nc").target == "migrated"
