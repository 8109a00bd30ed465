PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PRINT_PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: demo test test-slow test-slurm test-libraries lint benchmark thesis claims

demo: .venv/installed
	$(BIN)/probe study quick

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-slurm: .venv/installed-dev
	$(BIN)/pytest -m slurm

# Each library has an environment of its own. It sees .venv's packages too, so PyTorch is installed once.
LIBRARIES := $(basename $(notdir $(wildcard tests/libraries/*.txt)))

test-libraries: $(LIBRARIES:%=.venv/libraries/%/installed)
	set -e; for name in $(LIBRARIES); do \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/libraries/$$name/bin/python -m pytest tests/libraries/test_$$name.py; \
	done

.venv/libraries/%/installed: tests/libraries/%.txt .venv/installed-dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$($(@D)/bin/python -c '$(PRINT_PACKAGES)')/shared.pth"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --requirement $< $$(grep '^torch==' constraints.txt)
	touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

thesis: .venv/installed
	$(BIN)/probe study analysis/thesis/study.toml --out analysis/thesis
	$(BIN)/python -m benchmarks candidates
	cp analysis/thesis/representations.csv probe/stats/reference.csv
	$(BIN)/probe report analysis/thesis
	$(BIN)/python -m benchmarks.thesis

claims: .venv/installed
	$(BIN)/python -m benchmarks.population

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
