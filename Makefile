PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint install

# Flags for `demur serve` go in ARGS: make serve ARGS="--port 8080"
serve: install
	$(BIN)/demur serve $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Demur needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[local,eval,train,dev]'
	touch $@
