"""Frames, files and families agree on what a column is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp
from bayesppl.data import Column
from bayesppl.notices import Notice, noting


def objection(read):
    with noting(hold=Notice) as notices:
        try:
            read()
        except bp.InputError:
            return "error"
    return "warning" if notices else None


def verdicts(cells, folder):
    """Whether the column is taken for numbers with stray text: in a frame, a Parquet file and a CSV file."""
    frame = pd.DataFrame({"x": cells, "y": 1})
    frame.to_parquet(folder / "rows.parquet")
    frame.to_csv(folder / "rows.csv", index=False)
    files = [
        objection(lambda name=name: bp.read_table(folder / name, totals_row=False, header=True, units_row=False))
        for name in ("rows.parquet", "rows.csv")
    ]
    return [objection(lambda: Column.of(frame["x"])), *files]


NUMBERS = [str(number) for number in range(100, 160)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([*NUMBERS, "broken"], ["error"] * 3),
        ([*NUMBERS, "broken", "lost", "late", "void", "wet", "low"], ["warning", "error", "error"]),
        ([*NUMBERS, *["below limit"] * 90], ["warning", "error", "error"]),
        ([*NUMBERS, *(f"V{code}" for code in range(30))], [None] * 3),
        (["2", "3", "4", "5more"] * 15, [None] * 3),
        ([*["1", "2", "3"] * 20, "three"], [None, None, "error"]),  # Only a CSV file cannot say that it holds text.
    ],
    ids=["one word", "six words", "mostly one word", "codes", "levels", "a rare level"],
)
def test_stray_text_among_numbers(cells, expected, tmp_path):
    assert verdicts(cells, tmp_path) == expected


@given(
    st.integers(13, 60),
    st.lists(st.sampled_from(["low", "high", "-", "x7", "E12", "V1", "void"]), min_size=1, max_size=80),
)
def test_frames_and_files_agree_on_any_column_of_many_numbers(tmp_path_factory, n_numbers, words):
    assert len(set(map(bool, verdicts([*NUMBERS[:n_numbers], *words], tmp_path_factory.mktemp("column"))))) == 1


@pytest.mark.parametrize("density", [bp.Gaussian(), bp.NaiveBayes(), bp.TAN(), bp.KNN(k=5), bp.Auto()], ids=repr)
def test_a_column_that_varies_only_by_rounding_is_constant_for_every_family(density, blobs):
    rows = blobs(40, 1, 0)
    noisy = rows.assign(sum=np.where(rows["y"] == 1, 0.1 + 0.2, 0.3))
    plain, padded = (bp.fit(density, table, "y", seed=1, draws=10, progress=False) for table in (rows, noisy))
    np.testing.assert_allclose(padded.predict(noisy.assign(sum=0.3)).proba, plain.predict(rows).proba, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
def test_codes_that_fit_accepts_are_accepted_in_every_fold_and_identifiers_left_out(blobs):
    codes = [str(at % 30) if at % 5 else f"w_{at // 5 % 22}" for at in range(120)]
    rows = blobs(120, 1, 0).assign(code=codes, ticket=[f"{1000 + at}{'' if at % 12 else 'B'}" for at in range(120)])
    assert bp.fit(bp.NaiveBayes(), rows, "y", groups=False).features == ("x0", "code")
    declared = rows.assign(code=rows["code"].map("code {}".format))
    found, expected = (
        bp.cross_validate(bp.NaiveBayes(), table, "y", groups=False).log_loss.value for table in (rows, declared)
    )
    assert found == pytest.approx(expected)
