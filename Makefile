PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

BENCHMARKS := llama_server draft_model replay overhead healing choice extraction beams hosted scale_out serving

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
	$(BIN)/python -m benchmarks.llama_server --model HuggingFaceTB/SmolLM2-1.7B-Instruct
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
