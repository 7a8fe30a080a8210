# Each target makes the virtual environment first, if it needs to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests and the published figures use. The package itself takes a range.
TORCH := torch==2.13.0
LOWEST ?= .venv-lowest
# The package's own dependencies, each pinned to its floor.
FLOORS := $(shell sed -nE '/^dependencies/,/^]/ { /torch/d; s/ *"(.+)>=([0-9.]+).*/\1==\2/p; }' pyproject.toml)

.PHONY: demo test test-lowest benchmarks

demo: $(VENV)/has-examples
	$(BIN)/python examples/lunar_lander.py

test: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

test-lowest: $(LOWEST)/lowest
	$(LOWEST)/bin/pytest -n 2

# Box2D and pygame by their own names: the oldest Gymnasium's extra would compile Box2D.
$(LOWEST)/lowest: pyproject.toml
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet $(TORCH) $(FLOORS) box2d pygame-ce --editable ".[tests]"
	touch $@

benchmarks: $(VENV)/has-benchmarks

$(VENV)/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH) --editable ".[$*]"
	touch $@
