PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-slurm lint benchmark thesis claims

demo: .venv/installed
	$(BIN)/probe study quick

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-slurm: .venv/installed-dev
	$(BIN)/pytest -m slurm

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
