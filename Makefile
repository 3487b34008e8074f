VENV ?= .venv
PYTHON ?= python3
BIN = $(VENV)/bin

.PHONY: demo test test-peers lint bench

demo: $(VENV)/.has-core
	$(BIN)/vlaprobe run keyword nb-joint nb-factored --out runs/demo
	@page=$$($(BIN)/vlaprobe report runs/demo --format html) && printf "\nOpen the report: %s\n" "$$page"

# Tests of Octo and OpenVLA are skipped unless the `vla` extra is installed too.
test: $(VENV)/.has-test
	$(BIN)/pytest -n auto --maxprocesses 4

# Needs software OpenGL (Debian's libosmesa6), Chromium, pdflatex with booktabs, pdftotext and the Hugging Face hub.
test-peers: $(VENV)/.has-test $(VENV)/.has-vla
	MUJOCO_GL=osmesa $(BIN)/pytest -m peers

lint: $(VENV)/.has-lint $(VENV)/.has-vla
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-test
	$(BIN)/python benchmarks/episodes.py
	MUJOCO_GL=osmesa $(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/report.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
