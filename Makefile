PYTHON ?= python3
TRIALS ?= 300
BIN := .venv/bin
ENVIRONMENTS ?= trl llamafactory swift axolotl

.PHONY: demo test test-quick test-long test-frameworks test-fixes test-resume test-profile test-gpu test-gpu-rehearsal test-cgroup2 campaign bench screenshot lint install

demo: install
	@$(BIN)/dstui demo || [ $$? -eq 1 ]  # the demo's job is meant to fail

test: install .venv-jobs/.installed
	$(BIN)/pytest -n 3 --dist worksteal --require-torch -m "not long"

test-quick: install
	$(BIN)/pytest -n 3 --dist worksteal -m "not torch and not slow and not long"

test-long: install .venv-jobs/.installed
	$(BIN)/pytest -n 3 --dist worksteal --require-torch -m long

test-frameworks: install $(ENVIRONMENTS:%=.venv-frameworks/%/.installed)
	$(BIN)/pytest tests/frameworks $(if $(ONLY),-k "$(ONLY)")

test-fixes: install .venv-jobs/.installed .venv-frameworks/trl/.installed .venv-frameworks/llamafactory/.installed
	$(BIN)/pytest -n 2 --dist worksteal tests/proven $(if $(ONLY),-k "$(ONLY)")

test-resume: install .venv-jobs/.installed
	$(BIN)/pytest -n 2 --dist worksteal tests/resumed --require-torch $(if $(ONLY),-k "$(ONLY)")

test-profile: install .venv-jobs/.installed
	$(BIN)/pytest tests/profiled --require-torch $(if $(ONLY),-k "$(ONLY)")

# It looks for a free GPU before it installs anything.
test-gpu:
	@$(PYTHON) tests/gpu/cards.py
	@$(MAKE) --no-print-directory install $(if $(GPU_PYTHON),,.venv-gpu/.installed)
	$(BIN)/pytest -v tests/gpu --jobs-python="$(or $(GPU_PYTHON),.venv-gpu/bin/python)" $(if $(ONLY),-k "$(ONLY)")

test-gpu-rehearsal: install .venv-jobs/.installed
	$(BIN)/pytest -v tests/gpu --rehearsal --jobs-python=.venv-jobs/bin/python $(if $(ONLY),-k "$(ONLY)")

test-cgroup2: install .vm/.unpacked
	$(BIN)/pytest tests/cgroup2

campaign: install
	$(BIN)/python -m tests.campaign $(TRIALS) $(SEED)

bench: install .venv-jobs/.installed .venv-nvitop/.installed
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
.venv-jobs/.installed .venv-gpu/.installed: tests/jobs/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $$(grep '^torch==' $<)
	DS_ACCELERATOR=cpu $(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

# nvitop is the peer of the benchmarks, and no dependency of dstui.
.venv-nvitop/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet nvitop==1.7.2
	touch $@

# The frameworks ask for versions that exclude each other, so they have several environments.
# Python compiles the few modules that a job imports faster than pip compiles them all.
.venv-frameworks/%/.installed: PIP = DS_ACCELERATOR=cpu $(@D)/bin/python -m pip install --quiet --no-compile
.venv-frameworks/%/.installed: tests/frameworks/requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(PIP) $$(grep '^torch==' $<)
	$(PIP) --requirement $<
	$(foreach file,$(wildcard $(<:.txt=.no-deps.txt)),$(PIP) --no-deps --requirement $(file))
	touch $@

# Debian's kernel and busybox for the virtual machine. They are unpacked, so this machine's own boot is left alone.
.vm/.unpacked:
	mkdir -p .vm
	cd .vm && apt-get download busybox-static $$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $$2}')
	cd .vm && for package in *.deb; do dpkg-deb --extract $$package . && rm $$package; done
	touch $@
