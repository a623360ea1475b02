PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test test-lowest test-newest lint chaos bench

demo: .venv/installed
	@PATH="$(BIN):$$PATH" FORJ_PYTHON="$(BIN)/python" sh app_example/demo.sh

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
	"$(BIN)/python" -m benchmarks $(BENCH)

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo
	cd app_example && "$(BIN)/forj" generate --check && FORJ_PYTHON="$(BIN)/python" "$(BIN)/forj" check

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch $@
