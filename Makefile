PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find native -name '*.[ch]')

# These tests count context switches or watch the whole machine, so they run with no other test beside them.
ALONE := $(addprefix tests/,budgets counting kernel record sampling)
QUICK := $(addprefix tests/,control events test_completion.py test_surface.py counting/test_count.py \
	user/test_spans.py user/test_tracepoints.py reader/test_ctf2.py)

.PHONY: demo quick man test test-hardware test-kernels test-many-cpus proofs lint bench stress

demo: $(VENV)/.installed
	rm -rf build/demo-trace
	$(BIN)/pmutrace record -o build/demo-trace -- $(BIN)/python examples/service.py
	$(BIN)/pmutrace report build/demo-trace

test: $(VENV)/.tools
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -n2 $(addprefix --ignore=,$(ALONE)) $(PYTEST_FLAGS)
	$(BIN)/python -m pytest $(ALONE) $(PYTEST_FLAGS)

quick: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n2 $(QUICK)

man: $(VENV)/.tools
	$(BIN)/python scripts/make_man_pages.py build/man/man1

test-hardware: $(VENV)/.tools
	@$(BIN)/python tests/hardware/run

test-kernels: $(VENV)/.tools
	@$(BIN)/python tests/machines/run --jobs 2

test-many-cpus: $(VENV)/.tools
	@$(BIN)/python tests/machines/run --timed --linux 6.12 --cpus $(or $(CPUS),255) -- -s tests/machines/test_guest_many_cpus.py

proofs: $(VENV)/.tools
	PMUTRACE_PROOFS=1 $(BIN)/python -m pytest -m proof $(PYTEST_FLAGS)
	$(BIN)/python tests/proofs/cpython_suite.py $(ONLY)

lint: $(VENV)/.tools node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: $(VENV)/.tools
	@$(BIN)/python -m compileall -q src
	@$(BIN)/python benchmarks/run.py $(ONLY)

stress: $(VENV)/.installed
	$(BIN)/python benchmarks/stress.py $(SECONDS)

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tools: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@ $(VENV)/.installed
