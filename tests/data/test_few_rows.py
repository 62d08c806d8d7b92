"""A few rows are encoded cell by cell, and many column by column. Both must read every cell alike."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp
from bayesppl.data import Column, Layout
from bayesppl.notices import Notice, noting

COLUMNS = (Column("x"), Column("word", ("1", "a")), Column("code", (1, 2)), Column("flag", (False, True)))
CELLS = [1, 2, 1.0, 2.5, True, False, "1", "a", "new", None, np.nan, np.inf, np.float32(0.1), 2**60 + 1, pd.NA]


def encoded(frame):
    with noting(hold=Notice) as notices:
        try:
            return Layout(COLUMNS, "y", (0, 1)).encode(frame)[0], [type(notice) for notice in notices]
        except bp.InputError:
            return "refused"


@given(st.sampled_from(CELLS), st.sampled_from([column.name for column in COLUMNS]))
def test_a_cell_is_read_alike_alone_and_among_many(cell, name):
    row = {"x": 0.5, "word": "a", "code": 2, "flag": True} | {name: cell}
    np.testing.assert_equal(encoded(pd.DataFrame([row])), encoded(pd.DataFrame([row] * 20)))
