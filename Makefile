PYTHON ?= python3
FUZZ_SECONDS ?= 300
BIN := .venv/bin
READY := .venv/.ready
DEV_READY := .venv/.dev-ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-full fuzz lint bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV_READY): $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[backend,jit]' --group dev
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py build/demo

test: $(DEV_READY)
	$(BIN)/pytest -n auto --dist loadfile -m 'not full'

test-full: $(DEV_READY)
	$(BIN)/pytest -n auto --dist loadfile

fuzz: $(DEV_READY)
	$(BIN)/python -m pip install --quiet --group fuzz
	$(BIN)/python tests/fuzz.py $(FUZZ_SECONDS)

lint: $(DEV_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV_READY)
	set -e; for benchmark in benchmarks/bench_*.py; do $(BIN)/python $$benchmark; done
