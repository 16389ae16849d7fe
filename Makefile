PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo up test test-single-threaded test-slicing test-fast snapshots lint format docs bench chaos lock

install: $(INSTALLED)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirements requirements.lock --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/infomart demo

up: $(INSTALLED)
	$(BIN)/infomart up

# On tiny frames, Polars' threads only cost time. The slicing tests keep them, to detect results
# that depend on their order.
test: $(INSTALLED)
	$(MAKE) --jobs 2 --keep-going test-single-threaded test-slicing

test-single-threaded:
	POLARS_MAX_THREADS=1 $(BIN)/pytest -ra -k "not slicing" \
		--numprocesses 3 --dist loadfile --no-loadscope-reorder

test-slicing:
	$(BIN)/pytest -ra -k slicing

test-fast: $(INSTALLED)
	POLARS_MAX_THREADS=1 $(BIN)/pytest -m "not (slow or postgres or browser or samples)" \
		--numprocesses auto --dist loadfile

snapshots: $(INSTALLED)
	$(BIN)/python -m tests.support.snapshots

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(INSTALLED)
	$(BIN)/python -m infomart_assets.model.catalog.dictionary docs

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

chaos: $(INSTALLED)
	$(BIN)/python -m benchmarks.chaos --faults 200

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --upgrade --all-extras --group dev \
		--no-header --no-annotate --output-file requirements.lock pyproject.toml
