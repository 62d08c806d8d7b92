"""A policy that an earlier release saved still opens, with its id, its probabilities and its actions."""

from pathlib import Path

import pandas as pd
import pytest

from .write_policies import CURRENT, load

HERE = Path(__file__).parent
PATHS = sorted(HERE.glob("policy*/*.policy"))


def test_the_current_format_has_its_folder():
    assert HERE / CURRENT in {path.parent for path in PATHS}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.relative_to(HERE).as_posix())
def test_a_saved_policy_gives_the_answers_that_it_gave(path):
    expected = pd.read_csv(path.with_name("answers.csv"), index_col="file").loc[path.stem].drop(columns="row")
    found = load(path).decide(pd.read_csv(path.with_name("rows.csv"))).to_pandas(spread=False)
    pd.testing.assert_frame_equal(
        found[expected.columns], expected.reset_index(drop=True), atol=1e-9, check_dtype=False
    )
