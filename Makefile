# Each target does its own set-up: it needs only Python and make.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)

.PHONY: demo quick test lowest lint docs bench

demo: $(UV)
	$(UV) run --no-dev --no-compile-bytecode bayesppl demo

quick: lint
	$(UV) run pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test: $(UV)
	$(UV) run pytest -n 2 --dist loadfile --no-loadscope-reorder

# The quick tests on the oldest versions that pyproject.toml allows, with compiled kernels of their own.
lowest: $(UV)
	$(UV) venv --quiet --clear --python 3.12 .lowest
	$(UV) pip install --quiet --python .lowest --resolution lowest-direct --editable '.[dask,stats]' --group dev
	NUMBA_CACHE_DIR="$(CURDIR)/.lowest/numba" .lowest/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

lint: $(UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy
	$(UV) run lint-imports

docs: $(UV)
	$(UV) run python docs/build_api.py

bench: $(UV)
	$(UV) run --group bench python -m benchmarks

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
