# Every target installs what it needs. docs/development.md describes them.
PYTHON ?= python3
WORKERS ?= 4
# The newest for which every dependency has wheels.
export NEWEST_PYTHON ?= 3.15
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without cached bytecode, every process takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
NEED := bash scripts/need.sh
RUNTIME := .venv/runtime.stamp
TOOLS := .venv/tools.stamp
OWN_TARGET := tests/scenarios/browser tests/scenarios/clients tests/scenarios/install
# Between them, these use every dependency in the ways that differ between its versions.
VERSION_TESTS := $(addprefix tests/,$(addsuffix .py, \
	sdk/client/test_client sdk/client/test_credentials sdk/client/test_features sdk/codec/test_codec \
	sdk/worker/test_handlers sdk/worker/test_telemetry cli/test_mistakes cli/test_queues \
	router/api/test_discovery router/http/test_json router/http/test_enqueue router/console/test_tasks \
	scenarios/telemetry/test_otlp scenarios/telemetry/test_metrics))
VERSIONS = bash scripts/versions.sh $(1) $(2) -q -n 2 --dist loadfile -m "not slow" $(or $(ARGS),$(VERSION_TESTS))

.PHONY: run test test-unit lint format generate pins test-slow test-install test-versions test-clients test-browser celery-suite chaos model bench

run: $(RUNTIME)
	@$(if $(findstring --postgres,$(ARGS)),,$(NEED) postgres)
	@exec $(BIN)/shardq dev $(ARGS)

test: lint
	@$(NEED) postgres pgbouncer ps curl openssl prometheus compose kubectl git libfaketime
	$(BIN)/pytest -n $(WORKERS) -m "not slow" $(OWN_TARGET:%=--ignore=%) $(ARGS)

# With no Postgres to find, a test that lacks its mark fails.
test-unit: $(TOOLS)
	SHARDQ_POSTGRES_BIN=/nonexistent $(BIN)/pytest -n 2 -m "not slow and not postgres" $(OWN_TARGET:%=--ignore=%) $(ARGS)

test-slow: $(TOOLS)
	@$(NEED) postgres pgbouncer ps curl openssl nginx traefik compose prometheus kubectl kube_apiserver git libfaketime redis rabbitmq mysql
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(OWN_TARGET:%=--ignore=%) $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	for released in tests/released/*.binpb; do $(BIN)/buf breaking --against $$released || exit; done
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
	@$(NEED) postgres ps git
	$(BIN)/pytest -n 2 --dist loadfile tests/scenarios/install $(ARGS)

test-versions: $(RUNTIME)
	@$(NEED) postgres ps curl openssl newest_python
	$(call VERSIONS,lowest,$(BIN)/python)
	$(call VERSIONS,newest,$(BIN)/python)
	$(call VERSIONS,lowest,$(BIN)/python-newest)
	$(call VERSIONS,newest,$(BIN)/python-newest)
	$(if $(ARGS),,GROUP=django bash scripts/versions.sh newest $(BIN)/python-newest -q -n 2 tests/sdk/django)

test-clients: $(TOOLS)
	@$(NEED) postgres ps openssl go typescript newest_node java cpp grpcurl nginx traefik
	$(BIN)/pytest tests/scenarios/clients $(ARGS)

test-browser: $(TOOLS)
	@$(NEED) postgres chromium
	$(BIN)/pytest tests/scenarios/browser $(ARGS)

celery-suite: $(TOOLS)
	@$(NEED) postgres redis
	$(BIN)/python -m tests.sdk.celery.suite $(ARGS)

chaos: $(TOOLS)
	@$(NEED) postgres ps git libfaketime typescript
	$(BIN)/python -m tests.scenarios.chaos $(ARGS)

model: $(TOOLS)
	$(BIN)/python -m tests.scenarios.model $(or $(ARGS),--programs 100000)

bench: $(TOOLS)
	@$(NEED) postgres ps $(if $(filter-out race,$(firstword $(ARGS))),,typescript rabbitmq) \
		$(if $(filter celery,$(firstword $(ARGS))),rabbitmq) \
		$(if $(filter typescript,$(firstword $(ARGS))),typescript redis)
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
