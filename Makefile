# Each target makes the virtual environment first, if it needs to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests and the published figures use. The package itself takes a range.
TORCH := torch==2.13.0

.PHONY: demo test benchmarks

demo: $(VENV)/has-examples
	$(BIN)/python examples/lunar_lander.py

test: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

benchmarks: $(VENV)/has-benchmarks

$(VENV)/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH) --editable ".[$*]"
	touch $@
