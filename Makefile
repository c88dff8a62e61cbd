# Each target sets up what it needs in .venv, from nothing but Python 3.11 or newer.

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test test-slow lint bench bytecode

demo: .venv/.demo
	$(BIN)/python notebooks/run.py notebooks/01-tour.ipynb

lab: .venv/.lab
	$(BIN)/jupyter lab notebooks/01-tour.ipynb

test: .venv/.test bytecode
	$(BIN)/pytest

test-slow: .venv/.test .venv/.lint .venv/.peers .venv/.torch bytecode
	$(BIN)/pytest -m slow

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.test .venv/.peers bytecode
	$(BIN)/python -m benchmarks

# Every worker imports nbray, and starts twice as slowly without this where PYTHONDONTWRITEBYTECODE is set.
bytecode: | $(BIN)/uv
	$(BIN)/python -m compileall -q nbray

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.torch: | $(BIN)/uv
	$(BIN)/python -m pip install --quiet torch==2.13.0
	touch $@

.venv/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable . --group $*
	touch $@
