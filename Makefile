PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: setup demo lint test test-slow test-all bench docs

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/cgsweep launch cfa --dataset digits

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: setup
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

test-slow: setup
	$(BIN)/pytest -rs -m slow

test-all: test test-slow

# BENCH=--quick is for tuning.
bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

docs: setup
	$(BIN)/python -m tests.docs.reference
