PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

BENCHMARKS := $(addprefix speed.,same_file kernels hybrids draft_model libraries overhead int8_accuracy) \
	$(addprefix decoding.,healing infill beams choice replay tools) edits.speed \
	$(addprefix serving.,agents requests turns limits hosted scale_out vllm_plug_in) labelling.questions

.PHONY: demo test test-agents test-vllm lint bench

demo: $(VENV)/.int8
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

test-agents: $(VENV)/.dev
	TOKENTREE_TEST_AGENTS=1 $(BIN)/pytest tests/agents

test-vllm: $(VENV)/.dev
	$(BIN)/python -m tools.vllm_env

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	set -e; for what in own de zh moves; do $(BIN)/python -m benchmarks.edits.accuracy $$what; done
	set -e; for what in quality source memory; do $(BIN)/python -m benchmarks.labelling.records $$what; done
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
