# Needs only Python 3.11+ and make. Packages go in .venv; Redis, if none is on PATH, in your cache.

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check

.PHONY: help demo test test-mutants test-install test-released test-long test-compose
.PHONY: chaos chaos-short chaos-mutant chaos-upgrade chaos-failover chaos-failover-short
.PHONY: bench bench-released bench-strain lint lint-bench constraints compose-file

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-21s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(VENV)/.local ## Run the whole system on the example tools (ARGS=--keep stays up)
	@$(BIN)/toolrelay demo $(ARGS)

test: $(VENV)/.dev ## Run the quick tests, in about seven minutes (ARGS go to pytest)
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-mutants: $(VENV)/.dev ## Cut each token and revision check out of the Lua, and see a test fail
	$(BIN)/python -m tests.quick.ledger.mutants

test-install: $(VENV)/.dev ## Install the wheel, and from git, and use each from another folder
	$(BIN)/pytest tests/install $(ARGS)

test-released: $(VENV)/.dev ## Check that the last release's programs work, and that each one's data opens
	$(BIN)/pytest -n 2 --dist loadfile tests/released/check_*.py $(ARGS)

test-long: $(VENV)/.dev ## Test whole fleets: signals, outages, a browser, MCP servers and sentinels
	$(BIN)/pytest -n 3 --dist loadfile tests/long $(ARGS)

SEED ?= 1
CHAOS = $(BIN)/python -m tests.chaos --seed $(SEED)

chaos: $(VENV)/.dev ## Check the guarantees under faults, for some minutes (SEED=, RUNS=, FAULTS=, CALLS=)
	$(CHAOS) --runs $(or $(RUNS),2000) --faults $(or $(FAULTS),124) --calls $(or $(CALLS),0)
	$(CHAOS) --runs 360 --no-store
	$(BIN)/python -m tests.chaos.recovery

chaos-short: $(VENV)/.dev ## The same with one fault of each kind
	$(CHAOS) --runs 360

chaos-mutant: $(VENV)/.dev ## Show that those checks catch a build without the claim check
	$(CHAOS) --runs 360 --mutant --no-store

chaos-upgrade: $(VENV)/.dev ## Replace each release's processes with today's, under load
	$(BIN)/python -m tests.chaos.upgrade --seed $(SEED)

FAILOVER = $(BIN)/python -m tests.chaos.failover --seed $(SEED)

chaos-failover: $(VENV)/.dev ## Fail over 30 times under real sentinels, and twice without the wait
	$(FAILOVER) --wait 1 --failovers 20
	$(FAILOVER) --wait 2 --failovers 10
	$(FAILOVER) --wait 0 --failovers 2 --runs-per-second 12

chaos-failover-short: $(VENV)/.dev ## The same with one failover of each kind
	$(FAILOVER) --wait 1 --failovers 4
	$(FAILOVER) --wait 2 --failovers 1
	$(FAILOVER) --wait 0 --failovers 2 --runs-per-second 12

test-compose: $(VENV)/.dev ## Build the image and test docker-compose.yml on a Docker engine
	IMAGES=$(IMAGES) $(BIN)/pytest -v --exitfirst tests/compose/*on_docker.py $(ARGS)

BENCH_VENV := .venv-bench

bench: ## Measure it and its peers, for about 35 minutes (ARGS="compare --only toolrelay")
	@$(MAKE) --no-print-directory --silent VENV=$(BENCH_VENV) $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python -m benchmarks $(or $(ARGS),all)

RELEASED_PYTHON = "$$($(BIN)/python -m tests.released.releases)"

bench-released: $(VENV)/.dev ## Measure it against the last release, in turns, for about 3 minutes
	$(BIN)/python -m benchmarks against $(RELEASED_PYTHON) $(ARGS)

bench-strain: $(VENV)/.dev ## Measure it under large or awkward work (RELEASED=1: the last release)
	$(BIN)/python -m benchmarks strain $(if $(RELEASED),--python $(RELEASED_PYTHON)) $(ARGS)

lint-bench: $(VENV)/.dev ## Check the types of the code that uses the benchmark's peers
	@$(MAKE) --no-print-directory --silent VENV=$(BENCH_VENV) $(BENCH_VENV)/.bench
	$(BIN)/mypy --python-executable $(BENCH_VENV)/bin/python --follow-imports silent \
		--cache-dir /dev/null benchmarks/systems/dbos_queue.py benchmarks/systems/temporal.py

lint: $(VENV)/.dev ## Check style and types, in Python and Lua
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@command -v luacheck >/dev/null || { \
		echo "make lint needs luacheck. Install it with 'apt-get install lua-check'," \
			"'brew install luacheck' or 'luarocks install luacheck'." >&2; exit 1; }
	luacheck toolrelay/ledger/lua
	$(BIN)/mypy

compose-file: $(VENV)/.dev ## Write docker-compose.yml from its template, as after adding a setting
	$(BIN)/python -m toolrelay.deployment.compose_file > docker-compose.yml

constraints: | $(BIN)/pip ## Pin what pyproject.toml needs (ARGS=--upgrade moves every pin)
	@$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra bench --universal \
		--python-version 3.11 --quiet --no-annotate --custom-compile-command 'make constraints' \
		-o constraints.txt $(ARGS)

$(BIN)/pip:
	@$(or $(PYTHON),false) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "toolrelay needs Python 3.11 or later. Install it, or name it:" \
			"make $(MAKECMDGOALS) PYTHON=/path/to/python3.11" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)

# Each stamp is named after the extra that it installs.
$(VENV)/.local $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing toolrelay[$*] into $(VENV). The first time takes a minute or two."
	@$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@ $(VENV)/.local
