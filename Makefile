PYTHON ?= python3
FUZZ_SECONDS ?= 300
# The torch for `make test-gpu`, as pip's arguments. For AMD, add the index of a ROCm build.
GPU_TORCH ?= torch==2.14.1
GPU_BIN := build/gpu-venv/bin
BIN := .venv/bin
READY := .venv/.ready
DEV_READY := .venv/.dev-ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: compiled demo test test-full test-gpu fuzz lint bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV_READY): $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[backend,jit]' --group dev
	touch $@

# An editable install has no bytecode, and under PYTHONDONTWRITEBYTECODE would never get any.
compiled: $(DEV_READY)
	$(BIN)/python -m compileall -q -x template src

demo: $(READY)
	$(BIN)/python examples/demo.py build/demo

test: compiled
	$(BIN)/pytest -n auto --dist loadfile -m 'not full'

test-full: compiled
	$(BIN)/pytest -n auto --dist loadfile

# The first line fails where there is no GPU, before a GPU build of torch is downloaded.
test-gpu: compiled
	$(BIN)/pytest -q -m gpu --setup-only tests/gpu/test_detect.py
	$(PYTHON) -m venv build/gpu-venv
	$(GPU_BIN)/python -m pip install --quiet --editable '.[backend,jit]' numpy pyelftools pytest
	$(GPU_BIN)/python -m pip install --quiet $(GPU_TORCH)
	$(GPU_BIN)/pytest -m gpu tests/gpu

fuzz: $(DEV_READY)
	$(BIN)/python -m pip install --quiet --group fuzz
	$(BIN)/python tests/fuzz.py $(FUZZ_SECONDS)

lint: $(DEV_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compiled
	set -e; for benchmark in benchmarks/bench_*.py; do $(BIN)/python $$benchmark; done
