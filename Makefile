PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),.venv/Scripts,.venv/bin)
READY := .venv/.ready

.PHONY: demo test test-real lint benchmark

demo: $(READY)
	$(BIN)/cohora demo --out runs/demo --overwrite

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not (real or slow or server or aces)" -n 2

# Needs COHORA_DATA: see docs/development.md.
test-real: $(READY) .venv-aces/.ready
	$(BIN)/pytest -m "real or slow or server or aces"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python benchmarks/run.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -c "open('$@', 'w').close()"

# ACES needs an older Polars, so it lives apart.
.venv-aces/.ready: examples/aces/requirements.txt
	$(PYTHON) -m venv .venv-aces
	.venv-aces/bin/python -m pip install --quiet --requirement $<
	touch $@
