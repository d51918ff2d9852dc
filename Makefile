PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find native -name '*.[ch]')

.PHONY: demo test test-hardware test-kernels test-many-cpus proofs lint bench stress

demo: $(VENV)/.installed
	rm -rf build/demo-trace
	$(BIN)/pmutrace record -o build/demo-trace -- $(BIN)/python examples/service.py
	$(BIN)/pmutrace report build/demo-trace

test: $(VENV)/.tools
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

test-hardware: $(VENV)/.tools
	@$(BIN)/python tests/hardware/run

test-kernels: $(VENV)/.tools
	@$(BIN)/python tests/machines/run --jobs 2

test-many-cpus: $(VENV)/.tools
	@$(BIN)/python tests/machines/run --cpus $(or $(CPUS),255) -- -s tests/machines/test_guest_many_cpus.py

proofs: $(VENV)/.tools
	PMUTRACE_PROOFS=1 $(BIN)/python -m pytest -m proof $(PYTEST_FLAGS)
	$(BIN)/python tests/proofs/cpython_suite.py $(ONLY)

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.tools
	@$(BIN)/python -m compileall -q src
	@$(BIN)/python benchmarks/run.py $(ONLY)

stress: $(VENV)/.installed
	$(BIN)/python benchmarks/stress.py $(SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tools: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@ $(VENV)/.installed
