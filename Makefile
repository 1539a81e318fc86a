PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test drill lint bench

demo: .venv/has-base ## Watch lists change on a simulated stream; ARGS="--events FILE" uses your log
	$(BIN)/streamrec demo $(ARGS)

test: .venv/has-dev ## Run the tests on real Kafka and Postgres; DATA=folder adds those on public data
	BENCH_DATA=$(DATA) $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

drill: .venv/has-dev ## The long fault drill; ARGS="--faults 100 --events 1000000 --seed 2" changes it
	$(BIN)/python -m tests.faults.drill $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The OPENBLAS variables would hold the peers back.
bench: .venv/has-bench ## Run benchmarks/$(B).py on the public data in DATA
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE BENCH_DATA=$(DATA) $(BIN)/python -m benchmarks.$(B) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
