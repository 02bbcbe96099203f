PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= build/floors
PYTEST := -m pytest --numprocesses 2 --dist loadgroup
# PyPI's torch for Linux brings several GB of CUDA. `make TORCH_INDEX=` takes it all the same.
WANTS_CPU_BUILD = $(shell test "$$(uname)" = Linux && ! nvidia-smi -L >/dev/null 2>&1 && echo yes)
TORCH_INDEX ?= $(if $(WANTS_CPU_BUILD),https://download.pytorch.org/whl/cpu)
# Each torchvision is built against one torch, so they come as a pair, from one index.
TORCH := torch==2.14.1 torchvision==0.29.1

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
	$(BIN)/python docs/options.py > docs/reference/options.md
	$(BIN)/python docs/help.py m2a/help
	$(BIN)/python k8s/monitoring/dashboard.py > k8s/monitoring/dashboard.json

.venv/.torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "m2a needs Python 3.11 or newer; try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -z "$(TORCH_INDEX)" || test -e $(BIN)/torchrun \
		|| $(BIN)/pip install --no-deps --retries 0 --timeout 10 --index-url "$(TORCH_INDEX)" $(TORCH) 2>/dev/null \
		|| echo "torch's CPU build can't be fetched, so PyPI's larger one is used."
	touch $@

# An empty file for each extra that is installed.
.venv/.%: pyproject.toml | .venv/.torch
	$(BIN)/pip install --editable '.[$*]'
	touch $@
