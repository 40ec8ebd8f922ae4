PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/tercet demo $(if $(DATA),"$(DATA)")

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m pip install --quiet -e ".[bench]"
	inputs=$$($(BIN)/python -B benchmarks/inputs.py) && for script in training commands embedding svm_sweep \
		video_loader "video_loader $$inputs/720p" "video_loader $$inputs/1080p-hevc" \
		picture_loader "picture_loader $$inputs/photos" scale duplicates kills; do \
		set -- $$script; echo "## $$script"; $(BIN)/python -B benchmarks/$$1.py $$2 || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/installed
