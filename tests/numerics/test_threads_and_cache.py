"""Living beside other packages: their limits on threads, and upgrades that change a kernel."""

import os
import subprocess
import sys
import threading

import joblib
import pytest

from bayesppl.numerics import core_count, map_blocks


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("omp", "numba", "expected"),
    [("", "", 8), ("3", "", 3), ("", "2", 2), ("4,2", "6", 4), ("64", "0", 8), ("x", "", 8)],
)
def test_the_tightest_limit_holds(monkeypatch, omp, numba, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    assert core_count() == expected


def test_a_limit_of_one_starts_no_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(map_blocks(lambda _: threading.get_ident(), 10, 1)) == {threading.get_ident()}


def test_joblibs_threads_do_not_multiply():
    assert joblib.Parallel(2, "threading")(joblib.delayed(core_count)() for _ in range(2)) == [1, 1]
    assert joblib.Parallel(1)(joblib.delayed(core_count)() for _ in range(2)) == [8, 8]


@pytest.mark.slow
def test_joblibs_processes_keep_to_their_share():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(core_count)() for _ in range(2)) == [1, 1]


@pytest.mark.slow
def test_a_change_in_another_file_is_never_served_from_the_cache(tmp_path):
    files = {
        "constants": "STEP = 1",
        "inner": "from constants import STEP\n@kernel\ndef inner(x):\n    return x + STEP",
        "middle": "from inner import inner\n@kernel\ndef middle(x):\n    return inner(x)",
        "outer": "from middle import middle\n@kernel\ndef outer(x):\n    return middle(x)",
    }

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(f"from bayesppl.numerics import kernel\n{text}\n")

    def run():
        program = "from outer import outer; print(outer(10), sum(outer.stats.cache_hits.values()))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-B", "-c", program], env=environment, text=True).split()

    for name, text in files.items():
        write(name, text)
    assert [run(), run()] == [["11", "0"], ["11", "1"]]
    write("inner", files["inner"].replace("+", "-"))
    assert run() == ["9", "0"]
    write("constants", "STEP = 2")
    assert run() == ["8", "0"]
