PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
SPEED = $(filter-out __init__,$(basename $(notdir $(sort $(wildcard benchmarks/speed/*.py)))))

.PHONY: test lint demo bench

test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadfile --durations 10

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

.venv/bin/python .venv-bench/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(PIP_INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(PIP_INSTALL) --editable '.[dev]'
	touch $@ .venv/installed

.venv-bench/installed: pyproject.toml constraints.txt | .venv-bench/bin/python
	.venv-bench/bin/python $(PIP_INSTALL) --editable '.[bench,dask]'
	touch $@
