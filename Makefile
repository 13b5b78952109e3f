PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

BENCHMARKS := same_file kernels hybrids llama_server edit_oracle edit_speed int8_runtimes int8_accuracy draft_model replay overhead \
	healing infill choice extraction beams hosted scale_out serving serving_turns serving_limits vllm_plug_in

.PHONY: demo test test-vllm lint bench

demo: $(VENV)/.int8
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest

test-vllm: $(VENV)/.dev
	$(BIN)/python -m tools.vllm_env

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.generation transformers
	$(BIN)/python -m benchmarks.generation llamacpp
	set -e; for what in own de zh moves; do $(BIN)/python -m benchmarks.edit_accuracy $$what; done
	set -e; for what in validity speed; do $(BIN)/python -m benchmarks.tools $$what; done
	set -e; for what in quality speed source memory; do $(BIN)/python -m benchmarks.records $$what; done
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.int8: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[int8]'
	touch $@

$(VENV)/.dev: $(VENV)/.int8
	@echo "Installing the test tools. The first time, llama.cpp compiles for several minutes."
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $(CMAKE_ARGS)" $(INSTALL) --editable '.[transformers,int8,llamacpp,remote,server,dev]'
	touch $@
