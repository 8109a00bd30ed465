PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PRINT_PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: demo test test-quick test-slow test-slurm test-libraries test-versions test-install lint benchmark thesis claims predictors docs-figures

BREAKOUT := --env MinAtar/Breakout-v1

# Which example encoder is best, why is the weakest weak, and which holds up when its observations lose pixels?
demo: .venv/installed
	$(BIN)/probe compare examples/encoders $(BREAKOUT)
	$(BIN)/probe explain examples/encoders/ppo-asterix.zip $(BREAKOUT)
	$(BIN)/probe compare examples/encoders $(BREAKOUT) --test MinAtar/Breakout-v1+shift=dropout:0.1 --minutes 0.5
	$(BIN)/probe report
	-$(BIN)/python -m webbrowser analysis/report.html

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# For use between edits: each learner, from a request to its tables and ranking.
test-quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/store tests/test_architecture.py tests/test_stored_files.py \
		$(patsubst %,tests/api/test_%.py,commands_as_functions compare measure running) \
		$(patsubst %,tests/runs/test_%.py,contract experiments learners names run_set study_files)

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-slurm: .venv/installed-dev
	$(BIN)/pytest -m slurm

# Each library has an environment of its own. It sees .venv's packages too, so PyTorch is installed once.
# A line "# pip: FLAGS" in its list of requirements gives pip those flags.
LIBRARIES := $(basename $(notdir $(wildcard tests/libraries/*.txt)))

test-libraries: $(LIBRARIES:%=.venv/libraries/%/installed)
	set -e; for name in $(LIBRARIES); do \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/libraries/$$name/bin/python -m pytest tests/libraries/test_$$name.py; \
	done

.venv/libraries/%/installed: tests/libraries/%.txt .venv/installed-dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$($(@D)/bin/python -c '$(PRINT_PACKAGES)')/shared.pth"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts $$(sed -n 's/^# pip: //p' $<) \
		--requirement $< $$(grep '^torch==' constraints.txt)
	touch $@

# The oldest supported release of every library, and then the newest. conda-forge has CPU builds of PyTorch.
CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge pip

test-versions: .venv-oldest/installed .venv-newest/installed
	set -e; for env in $(^D); do \
		NUMBA_CACHE_DIR=$$PWD/$$env/kernels $$env/bin/python -m pytest --numprocesses 2 --dist worksteal; \
	done

.venv-oldest/installed: pyproject.toml tests/floors.py
	$(CREATE) --prefix ./$(@D) python=3.11 "pytorch=2.4.0=cpu*" "torchvision=*=cpu*" numpy=1.26.0
	$(@D)/bin/python tests/floors.py > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/floors.txt --editable ".[dev]"
	touch $@

# The newest releases change, so this one is always made afresh.
.PHONY: .venv-newest/installed
.venv-newest/installed:
	$(CREATE) --prefix ./$(@D) python=3.13 pytorch-cpu
	$(@D)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@

test-install: .venv/installed-dev
	$(BIN)/pytest -m install

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

thesis: .venv/installed
	$(BIN)/probe study analysis/thesis/study.toml --out analysis/thesis
	$(BIN)/python -m analysis.thesis.candidates
	$(MAKE) docs-figures

claims: .venv/installed-dev
	$(BIN)/python -m analysis.claims.population
	$(BIN)/python -m analysis.claims.transfer
	$(BIN)/python -m analysis.predictors maze
	$(MAKE) docs-figures

predictors: .venv/installed-dev
	$(BIN)/python -m analysis.predictors
	$(MAKE) docs-figures

docs-figures: .venv/installed
	$(BIN)/python -m analysis.manual.package_tables
	$(BIN)/probe report analysis/claims
	$(BIN)/python -m analysis.manual.blocks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[minatar]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
