PYTHON ?= python3
PYTHON_OLDEST ?= PYENV_VERSION=3.10 python3.10
VENV ?= .venv
OLDEST := $(abspath $(VENV))-oldest
NEWEST := $(abspath $(VENV))-newest
BIN := $(abspath $(VENV))/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)
IN_FIREFOX := tests/browser/test_life.py tests/browser/test_batches.py
export PATH := $(BIN):$(PATH):$(abspath $(VENV))/programs/bin
export NO_ALBUMENTATIONS_UPDATE := 1

.PHONY: lab check test test-oldest test-newest test-install test-browser test-firefox lint bench fuzz docs pictures notebooks programs newest-stack

lab: $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/01-the-loop.ipynb --ServerApp.root_dir=. $(AS_ROOT) $(LAB_FLAGS)

check: lint
	$(BIN)/pytest tests --ignore tests/browser -m "not slow and not alone" --numprocesses 2 --quiet $(PYTEST_FLAGS)

test: $(VENV)/.dev programs
	$(BIN)/python -m compileall -q dsexplore  # once, for hundreds of child processes
	sh scripts/run_tests.sh $(BIN)/pytest $(PYTEST_FLAGS)

test-oldest: $(OLDEST)/.test
	sh scripts/setup_programs.sh $(OLDEST)/bin/python
	sh scripts/setup_s3.sh $(OLDEST)/bin/python
	sh scripts/run_tests.sh $(OLDEST)/bin/pytest tests --ignore tests/browser $(PYTEST_FLAGS)

test-newest: newest-stack programs
	$(NEWEST)/bin/python -c "import albumentations, lightning, torchdata, torchvision, trl"  # or their tests would skip
	MARKED=stack sh scripts/run_tests.sh $(NEWEST)/bin/pytest tests --ignore tests/browser $(PYTEST_FLAGS)

test-install: $(VENV)/.dev programs
	$(BIN)/pytest tests/install/test_install.py --numprocesses 2 $(PYTEST_FLAGS)

test-browser: $(VENV)/.dev programs
	$(BIN)/pytest tests/browser $(PYTEST_FLAGS)

test-firefox: $(VENV)/.dev programs $(VENV)/firefox-driver
	FIREFOX=$(or $(FIREFOX),firefox) PYTHONPATH=$(abspath $(VENV))/firefox-driver $(BIN)/pytest $(IN_FIREFOX) $(PYTEST_FLAGS)

fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.fuzz.walks && $(BIN)/python -m tests.fuzz.run 200 && $(BIN)/python -m tests.fuzz.agreement

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.dev programs newest-stack
	NEWEST_PYTHON=$(NEWEST)/bin/python $(BIN)/python -m tests.benchmarks.run $(ONLY)

docs:
	$(PYTHON) -m scripts.findings_page > docs/findings.md

pictures: $(VENV)/.dev programs
	$(BIN)/python -m scripts.pictures $(ONLY)

notebooks: $(VENV)/.dev programs
	$(BIN)/python scripts/store_outputs.py $(or $(ONLY),notebooks/*.ipynb)

newest-stack: $(NEWEST)/.stack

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

# Playwright 1.66 sends a command that Firefox 157 does not know.
$(VENV)/firefox-driver: | $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --target $@ "playwright==1.62.*"

$(NEWEST)/.stack: pyproject.toml
	sh scripts/setup_newest.sh $(NEWEST)
	touch $@

$(OLDEST)/.test: pyproject.toml
	$(PYTHON_OLDEST) -m venv $(OLDEST)
	$(OLDEST)/bin/python scripts/setup_env.py test --oldest
	touch $@
