BIN := .venv/bin

# Or each process that a test starts would compile PyTorch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo:
	@scripts/venv.sh demo
	$(BIN)/tercet demo $(if $(DATA),"$(DATA)")

# Two processes, with a core each. Tests of the workers ask for their own.
test: lint
	OMP_NUM_THREADS=1 PYTHON_CPU_COUNT=1 $(BIN)/pytest -n 2 --dist loadfile

lint:
	@scripts/venv.sh test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@scripts/venv.sh bench
	for script in training loaders workers embedding downloads commands adapting distilling continuing from_scratch events picking serving svm_sweep scale duplicates kills; do \
		echo "## $$script"; $(BIN)/python -B benchmarks/$$script.py || exit; done
