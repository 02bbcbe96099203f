PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= build/floors
PYTEST := -m pytest --numprocesses 2 --dist loadgroup

.PHONY: serve setup test floors lint generated

serve: .venv/.all
	$(BIN)/m2a serve $(ARGS)

setup: .venv/.all

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(ARGS)

# The same tests, with every dependency at the oldest version that pyproject.toml allows. It takes
# uv to find the test tools that go with those: pip would download one release after another.
floors:
	test -x $(FLOORS)/bin/uv || { $(PYTHON) -m venv $(FLOORS) && $(FLOORS)/bin/pip install uv; }
	sed '/^dev = /,$$d' pyproject.toml | grep -o '[a-z][a-z0-9-]*[][a-z]*>=[0-9.]*' \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/uv pip install --python $(FLOORS) --editable '.[dev]' \
		--constraints $(FLOORS)/floors.txt --build-constraints $(FLOORS)/floors.txt
	OMP_NUM_THREADS=1 $(FLOORS)/bin/python $(PYTEST) $(ARGS)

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
