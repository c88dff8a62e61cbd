# Each target sets up what it needs in .venv, from nothing but Python 3.11 or newer.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode

.PHONY: demo lab test test-lowest test-slow lint bench bytecode

demo: $(VENV)/.demo
	$(BIN)/python notebooks/run.py notebooks/01-tour.ipynb

lab: $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/01-tour.ipynb

# `worksteal` keeps neighbouring tests in one process, where they share servers and kernels.
test: $(VENV)/.test bytecode
	$(BIN)/pytest -n 2 --dist worksteal

test-lowest:
	$(MAKE) VENV=.venv-lowest .venv-lowest/.lowest test

test-slow: $(VENV)/.test $(VENV)/.lint $(VENV)/.peers $(VENV)/.torch bytecode
	$(BIN)/pytest -m slow

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/.peers bytecode
	$(BIN)/python -m benchmarks

# Every worker imports nbray, and starts twice as slowly without this where PYTHONDONTWRITEBYTECODE is set.
bytecode: | $(BIN)/uv
	$(BIN)/python -m compileall -q nbray

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.torch: | $(BIN)/uv
	$(BIN)/python -m pip install --quiet torch==2.13.0 accelerate datasets lightgbm transformers xgboost-cpu
	touch $@

$(VENV)/.lowest: $(VENV)/.test
	$(INSTALL) --resolution lowest-direct --upgrade --requirement pyproject.toml --extra lab --extra ray "ipykernel>=6.29"
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable . --group $*
	touch $@
