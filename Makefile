PYTHON ?= python3
# Four of the peers have no build for a later Python.
PEERS_PYTHON = $(shell cat .python-version)
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
RESOLVE = .venv/bin/uv pip compile pyproject.toml --quiet --no-header --no-annotate --python-version $(PEERS_PYTHON)
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist worksteal --durations 10
SPEED = $(filter-out __init__,$(basename $(notdir $(sort $(wildcard benchmarks/speed/*.py)))))

.PHONY: test test-slow lint demo bench constraints

test: lint
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

demo: .venv/installed
	.venv/bin/trimtab demo --out out/demo

# One script that fails does not stop the others.
bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q src
	@status=0; for name in $(SPEED); do \
		echo "== $$name"; .venv-bench/bin/python -m benchmarks.speed.$$name || status=1; \
	done; exit $$status

# The latest release of each library. Numba, which a peer needs, holds NumPy back in the benchmarks.
constraints: .venv/installed-dev
	$(RESOLVE) --extra dev > constraints.txt
	$(RESOLVE) --extra bench --extra dask > benchmarks/constraints.txt

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv-bench/bin/python:
	python$(PEERS_PYTHON) -m venv .venv-bench

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(PIP_INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(PIP_INSTALL) --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed

.venv-bench/installed: pyproject.toml benchmarks/constraints.txt | .venv-bench/bin/python
	.venv-bench/bin/python $(PIP_INSTALL) --constraint benchmarks/constraints.txt --editable '.[bench,dask]'
	touch $@
