PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve setup test lint generated

serve: .venv/.all
	$(BIN)/m2a serve $(ARGS)

setup: .venv/.all

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generated: .venv/.dev
	$(BIN)/python docs/options.py > docs/options.md
	$(BIN)/python k8s/monitoring/dashboard.py > k8s/monitoring/dashboard.json

# An empty file for each extra that is installed.
.venv/.%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "m2a needs Python 3.11 or newer; try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[$*]'
	touch $@
