# Every target installs what it needs. docs/development.md describes them.
PYTHON ?= python3
WORKERS ?= 4
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without cached bytecode, every process takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
NEED := bash scripts/need.sh
RUNTIME := .venv/runtime.stamp
TOOLS := .venv/tools.stamp
OWN_TARGET := tests/browser tests/clients tests/install

.PHONY: run test lint format generate pins test-slow test-install test-clients test-browser chaos bench

run: $(RUNTIME)
	@$(if $(findstring --postgres,$(ARGS)),,$(NEED) postgres)
	@exec $(BIN)/shardq dev $(ARGS)

test: lint
	@$(NEED) postgres pgbouncer ps curl openssl prometheus compose kubectl
	$(BIN)/pytest -n $(WORKERS) -m "not slow" $(OWN_TARGET:%=--ignore=%) $(ARGS)

test-slow: $(TOOLS)
	@$(NEED) postgres pgbouncer ps
	$(BIN)/pytest -n 2 -m slow $(OWN_TARGET:%=--ignore=%) $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/buf breaking --against tests/released/protos.binpb
	$(BIN)/python scripts/generate.py --check

format: $(TOOLS)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: $(TOOLS)
	$(BIN)/python scripts/generate.py

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file constraints.txt $(ARGS)

test-install: $(TOOLS)
	@$(NEED) postgres ps
	$(BIN)/pytest tests/install $(ARGS)

test-clients: $(TOOLS)
	@$(NEED) postgres go typescript java cpp grpcurl
	$(BIN)/pytest tests/clients $(ARGS)

test-browser: $(TOOLS)
	@$(NEED) postgres chromium
	$(BIN)/pytest tests/browser $(ARGS)

chaos: $(TOOLS)
	@$(NEED) postgres ps
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(TOOLS)
	@$(NEED) postgres ps $(if $(filter-out race,$(firstword $(ARGS))),,typescript rabbitmq)
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/uv:
	@PYTHON="$(PYTHON)" $(NEED) python
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(TOOLS): $(RUNTIME)
	$(INSTALL) --group dev
	@touch $@
