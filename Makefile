PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NODE_TOOLS := tests/judges/node_modules tests/console/node_modules
PYTHON_JUDGES := .cache/judges/model-signing/.installed .cache/judges/skill-scanner/.installed
TEST_TOOLS := a2a-sdk|agent-framework-openai|build|fastmcp|hatchling|hypothesis|import-linter|mypy|openai|playwright
TEST_TOOLS := $(TEST_TOOLS)|langchain-openai|pytest[a-z-]*|ruff|tenacity|typer|types-pyyaml

.PHONY: demo test test-clients test-lowest lint bench

demo: $(VENV)/.product
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo/run.sh

test: lint $(NODE_TOOLS) $(PYTHON_JUDGES)
	$(BIN)/pytest -n auto --dist loadfile --ignore tests/clients $(TESTS)

# Claude Code, Codex, Gemini CLI and OpenCode: 1.4 GB from npm. Needs Linux, and root or unprivileged user namespaces.
test-clients: $(VENV)/.development tests/clients/node_modules
	$(BIN)/pytest -n auto --maxprocesses 4 tests/clients

# Each dependency at its lower bound. The test tools, which declare none, stay at their pinned versions.
test-lowest: $(VENV)/.development $(NODE_TOOLS) $(PYTHON_JUDGES)
	$(BIN)/pip install --quiet uv
	$(PYTHON) -m venv --clear .cache/lowest
	grep -iE '^($(TEST_TOOLS))==' constraints.txt > .cache/lowest/tools.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .cache/lowest/bin/python --resolution lowest-direct \
		--constraint .cache/lowest/tools.txt --editable ".[all]" --group dev
	.cache/lowest/bin/pytest -n auto --dist loadfile --ignore tests/clients $(TESTS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

bench: $(VENV)/.development $(NODE_TOOLS)
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]" --group dev
	touch $@ $(VENV)/.product

# Each has an environment of its own, so that its pins do not bind ours.
.cache/judges/%/.installed: tests/judges/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --requirement $<
	touch $@

# Without npm, the tests that need these are skipped, except in CI.
%/node_modules: %/package.json
	if command -v npm >/dev/null; then cd $* && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --no-update-notifier && touch node_modules; fi
