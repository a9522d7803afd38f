PYTHON ?= python3
VENV ?= .venv
# Arguments for pytest, such as the paths of some tests.
TESTS ?=
# The device of test-gpu: cuda, cuda:N, or fake for a simulation on the CPU.
DEVICE ?= cuda
BIN = $(VENV)/bin
# GluonTS, sktime and statsforecast need older pandas and NumPy, so the tests of those extras have
# their own environment. It also tests Chronos.
ADAPTERS_VENV = $(VENV)-adapters

# uv installs no bytecode, so without a cache each process would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

# Tools stay out of .cache, which `make docs` empties.
UV_VERSION = 0.14.1
UV = .tools/uv-$(UV_VERSION)/bin/uv
# Without a wheel, fail at once instead of compiling a library.
INSTALL = $(UV) pip install -q --only-binary :all:
COMPILE = $(UV) pip compile -q --universal --python-version 3.14 --no-header --no-annotate \
	--only-binary :all: $(LOCK_OPTIONS) pyproject.toml

# mypy reads the stubs of the oldest supported NumPy. With those of 2.6, overload resolution on
# nested calls takes it half an hour instead of a minute.
STUBS_NUMPY_VERSION = 2.5.5
NUMPY_STUBS = .tools/numpy-$(STUBS_NUMPY_VERSION)

.PHONY: demo test test-core test-adapters test-gpu lint docs lock

demo: $(VENV)/installed
	mkdir -p out
	$(BIN)/plumecast example -o out/load.csv
	$(BIN)/plumecast forecast out/load.csv --horizon 48 --known temperature \
		-o out/forecast.csv --plot out/forecast.png

test: test-core test-adapters

test-core: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(TESTS)

test-adapters: $(ADAPTERS_VENV)/installed
	$(ADAPTERS_VENV)/bin/pytest -q -n auto --maxprocesses 2 --dist worksteal tests/adapters

# One process, so that the timings have the device to themselves.
test-gpu: $(VENV)/installed-dev
	PLUMECAST_TEST_DEVICE=$(DEVICE) $(BIN)/pytest -q tests/cuda $(TESTS)

lint: $(VENV)/installed-dev $(NUMPY_STUBS)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	PYTHONPATH=$(NUMPY_STUBS) $(BIN)/mypy

docs: $(VENV)/installed-dev
	$(BIN)/zensical build --clean --strict

# The lock files are in requirements format, because uv.lock would record the index's address.
lock: | $(UV)
	$(COMPILE) --extra ray --extra chronos --group dev -o requirements/main.txt
	$(COMPILE) --extra gluonts --extra sktime --extra statsforecast --extra chronos \
		--group adapters -o requirements/adapters.txt

$(UV):
	$(PYTHON) -m venv .tools/uv-$(UV_VERSION)
	.tools/uv-$(UV_VERSION)/bin/python -m pip install -q uv==$(UV_VERSION)

# An environment is rebuilt when its inputs change, so that it holds no stale package or Python.
$(VENV)/installed: pyproject.toml requirements/main.txt .python-version | $(UV)
	$(PYTHON) -m venv --clear --without-pip $(VENV)
	$(INSTALL) -p $(BIN)/python -c requirements/main.txt -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) -p $(BIN)/python -c requirements/main.txt -e ".[ray]" --group dev
	touch $@

$(NUMPY_STUBS)/installed: | $(VENV)/installed
	$(INSTALL) -p $(BIN)/python --target $(NUMPY_STUBS) numpy==$(STUBS_NUMPY_VERSION)
	touch $@

$(ADAPTERS_VENV)/installed: pyproject.toml requirements/adapters.txt .python-version | $(UV)
	$(PYTHON) -m venv --clear --without-pip $(ADAPTERS_VENV)
	$(INSTALL) -p $(ADAPTERS_VENV)/bin/python -r requirements/adapters.txt -e .
	touch $@
