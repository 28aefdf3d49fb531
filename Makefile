PYTHON ?= python3
TRIALS ?= 300
BIN := .venv/bin

.PHONY: demo test test-quick campaign bench screenshot lint install

demo: install
	@$(BIN)/dstui demo || [ $$? -eq 1 ]  # the demo's job is meant to fail

test: install .venv-jobs/.installed
	$(BIN)/pytest -n 3 --dist worksteal --require-torch

test-quick: install
	$(BIN)/pytest -n 5 --dist worksteal -m "not torch and not slow"

campaign: install
	$(BIN)/python -m tests.campaign $(TRIALS) $(SEED)

bench: install .venv-jobs/.installed
	$(BIN)/python -m tests.benchmarks $(ROWS)

screenshot: install
	$(BIN)/python docs/screenshot.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The real jobs of the tests have an environment of their own, so torch never enters dstui's.
# torch comes first, because DeepSpeed's build imports it.
.venv-jobs/.installed: tests/jobs/requirements.txt
	$(PYTHON) -m venv .venv-jobs
	.venv-jobs/bin/python -m pip install --quiet $$(grep '^torch==' $<)
	DS_ACCELERATOR=cpu .venv-jobs/bin/python -m pip install --quiet --requirement $<
	touch $@
