import os

# The suite runs a process on each core, where idle BLAS threads would only spin. This must precede NumPy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import matplotlib
from hypothesis import HealthCheck, settings

matplotlib.use("agg")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

#: These take longest, mostly compiling. Starting with them lets both processes finish together.
SLOW_FILES = ["test_models.py", "test_family_contract.py", "test_docs.py", "test_notebooks.py", "test_sampled.py"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOW_FILES.index(item.path.name) if item.path.name in SLOW_FILES else len(SLOW_FILES))
