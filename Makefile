PYTHON ?= python3
PYTHON_OLDEST ?= PYENV_VERSION=3.10 python3.10
VENV ?= .venv
OLDEST := $(abspath $(VENV))-oldest
BIN := $(abspath $(VENV))/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)
export PATH := $(BIN):$(PATH)

.PHONY: lab test test-oldest test-install lint bench fuzz docs programs

lab: $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/01-the-loop.ipynb --ServerApp.root_dir=. $(AS_ROOT) $(LAB_FLAGS)

test: $(VENV)/.dev programs
	$(BIN)/python -m compileall -q dsexplore  # once, for hundreds of child processes
	sh scripts/run_tests.sh $(BIN)/pytest $(PYTEST_FLAGS)

test-oldest: $(OLDEST)/.test
	sh scripts/setup_programs.sh $(OLDEST)/bin/python
	sh scripts/setup_s3.sh $(OLDEST)/bin/python
	sh scripts/run_tests.sh $(OLDEST)/bin/pytest tests --ignore tests/browser $(PYTEST_FLAGS)

test-install: $(VENV)/.dev programs
	$(BIN)/pytest tests/install/test_install.py $(PYTEST_FLAGS)

fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.fuzz.walks && $(BIN)/python -m tests.fuzz.run 200

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.dev programs
	$(BIN)/python -m tests.benchmarks.run $(ONLY)

docs:
	$(PYTHON) -m scripts.findings_page > docs/findings.md

programs: $(VENV)/.dev
	sh scripts/setup_programs.sh $(BIN)/python
	sh scripts/setup_s3.sh $(BIN)/python

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.lab: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python scripts/setup_env.py hdf5,lab,s3,torch
	sh scripts/setup_s3.sh $(BIN)/python
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python scripts/setup_env.py dev
	touch $@ $(VENV)/.lab

$(OLDEST)/.test: pyproject.toml
	$(PYTHON_OLDEST) -m venv $(OLDEST)
	$(OLDEST)/bin/python scripts/setup_env.py test --oldest
	touch $@
