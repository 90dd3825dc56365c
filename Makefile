PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
FLOORS := .venv-floors
# A borrowed GPU machine has no .venv, and no network to make one.
GPU_PYTHON ?= $(or $(wildcard $(BIN)/python),$(PYTHON))

.PHONY: setup demo lint test test-slow test-all test-floors gpu-kit gpu-check bench docs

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

# Two workers take whole files, in the order that tests/conftest.py gives them.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10

test: setup
	$(PYTEST) -m 'not slow'

test-slow: setup
	$(PYTEST) -rfEs -m slow

test-all: test test-slow

# The quick tests, with every dependency at its lower bound. TESTS=tests/data narrows them.
test-floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest -m 'not slow' $(TESTS)

$(FLOORS)/installed: pyproject.toml
	test -x $(FLOORS)/bin/pip || $(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/pip install --quiet uv
	$(FLOORS)/bin/python tests/floors.py > $(FLOORS)/floors.txt
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --constraint $(FLOORS)/floors.txt --editable '.[test]'
	touch $@

# KIT='--images FOLDER' adds photographs.
gpu-kit: setup
	$(BIN)/python -m tests.gpu.kit $(KIT)

# CHECK=--rehearse lets the CPU stand in for the GPU.
gpu-check:
	$(GPU_PYTHON) -m tests.gpu.check $(CHECK)

# BENCH=--quick is for tuning.
bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

docs: setup
	$(BIN)/python -m tests.docs.reference
	$(BIN)/python -m tests.docs.python_reference
