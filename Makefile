PYTHON ?= python3
FUZZ_SECONDS ?= 300
# The Python and the processor of the machine that the GPU kit is for.
GPU_PYTHON ?= 3.12
GPU_PROCESSOR ?= $(shell uname -m)
# Looked up before .venv goes on PATH, since it is this machine's own Python that has a GPU build of torch.
OWN_PYTHON := $(shell command -v $(PYTHON))
BIN := .venv/bin
READY := .venv/.ready
DEV_READY := .venv/.dev-ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: compiled demo test test-slow test-full gpu-kit test-gpu fuzz lint bench bench-quick

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV_READY): $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[backend,build,jit]' --group dev
	touch $@

# An editable install has no bytecode, and under PYTHONDONTWRITEBYTECODE would never get any.
compiled: $(DEV_READY)
	$(BIN)/python -m compileall -q -x template src

demo: $(READY)
	$(BIN)/python examples/demo.py build/demo

test: compiled
	$(BIN)/pytest -n auto --dist loadfile -m 'not slow and not full'

test-slow: compiled
	$(BIN)/pytest -n auto --dist loadfile -m 'slow and not full'

test-full: compiled
	$(BIN)/pytest -n auto --dist loadfile

gpu-kit: $(READY)
	$(BIN)/python scripts/make-gpu-kit build/gpu-kit --python $(GPU_PYTHON) --processor $(GPU_PROCESSOR)

test-gpu: GPU_PYTHON = $(shell "$(OWN_PYTHON)" -c 'import sysconfig; print(sysconfig.get_python_version())')
test-gpu: gpu-kit
	PYTHON="$(OWN_PYTHON)" build/gpu-kit/run --report-dir build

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

bench-quick: compiled
	$(BIN)/python benchmarks/quick.py
