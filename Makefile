PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench

demo: $(VENV)/.transformers
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.generation transformers
	$(BIN)/python -m benchmarks.generation llamacpp
	$(BIN)/python -m benchmarks.healing

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.transformers: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[transformers]'
	touch $@

$(VENV)/.dev: $(VENV)/.transformers
	@echo "Installing the test tools. The first time, llama.cpp compiles for several minutes."
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $(CMAKE_ARGS)" $(INSTALL) --editable '.[transformers,llamacpp,dev]'
	touch $@
