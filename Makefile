PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark results gpu-check

demo: .venv/installed
	$(BIN)/cdrop sweep recipes/quickstart.yaml

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

results: .venv/installed
	$(BIN)/python -m benchmarks.results

# Installs nothing: a GPU machine usually has its own build of torch.
gpu-check: FOUND := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
gpu-check:
	$(FOUND) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no CUDA device')"
	$(FOUND) -m pytest -q -m cuda tests/engine tests/objectives tests/workers/test_compiling.py
	$(FOUND) -m benchmarks steps --device cuda --peer graphed --only mlp-small --only cnn1

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/installed
