PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo quick test test-lowest test-newest lint chaos bench

demo: .venv/demo-installed
	@PATH="$(BIN):$$PATH" FORJ_PYTHON="$(BIN)/python" sh app_example/demo.sh

# What a change to the rules is most likely to break. It leaves out outages and most processes.
QUICK = tests/core tests/queues tests/messages/test_guards.py tests/messages/test_delivery.py \
	tests/drivers/test_conformance.py tests/drivers/test_controls.py tests/client/test_unique.py \
	tests/integrations/harness tests/codegen/lock/test_compatibility.py \
	tests/codegen/test_golden.py::test_output tests/test_public_names.py

quick: lint
	@sh tests/install_servers.sh
	"$(BIN)/pytest" --quiet --numprocesses 2 $(QUICK) -k "not cluster and not valkey"

test: lint
	@sh tests/install_servers.sh
	"$(BIN)/pytest" --numprocesses 4 --dist loadgroup

test-lowest: .venv/installed
	@sh tests/install_servers.sh
	sh tests/versions.sh lowest

test-newest: .venv/installed
	@sh tests/install_servers.sh
	sh tests/versions.sh newest

# For example: make chaos CHAOS="--stores redis --seed 7"
chaos: .venv/installed
	@sh tests/install_servers.sh
	"$(BIN)/python" -m tests.chaos $(CHAOS)

# For example: make bench BENCH="--only drain pickup --runs 3"
bench: .venv/installed
	@sh tests/install_servers.sh
	@sh benchmarks/install_redis.sh
	"$(BIN)/python" -m benchmarks $(BENCH)

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo
	cd app_example && "$(BIN)/forj" generate --check && FORJ_PYTHON="$(BIN)/python" "$(BIN)/forj" check

PIP_INSTALL = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check

# The example's web service needs starlette and uvicorn, which are the dashboard extra.
.venv/demo-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable ".[dashboard]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@ .venv/demo-installed
