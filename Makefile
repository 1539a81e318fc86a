PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
LOWEST_TESTS := 'tests/services/test_main_job.py::test_every_last_list_agrees_with_float64[simulated-learned]' \
	tests/broker/test_registry_contexts.py tests/cli/test_usage.py tests/evaluation/test_html.py \
	tests/events/topics/test_avro.py tests/events/topics/test_decoder.py tests/events/topics/test_protobuf.py \
	tests/faults/test_failover.py::test_an_idle_connection_that_went_silent_is_replaced_unnoticed \
	tests/settings/test_loading.py tests/web/test_guard.py

.PHONY: demo test lowest drill lint bench

demo: .venv/has-base ## Watch lists change on a simulated stream; ARGS="--events FILE" uses your log
	$(BIN)/streamrec demo $(ARGS)

test: .venv/has-dev ## Run the tests on real Kafka and Postgres; DATA=folder adds those on public data
	BENCH_DATA=$(DATA) $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

# Its own kernel cache, since two versions of numba would overwrite each other's.
lowest: .venv/has-lowest ## Run the main job and some quick tests on the dependencies' lower bounds
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/numba $(LOWEST)/bin/pytest $(LOWEST_TESTS) $(ARGS)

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

# The test tools come at their newest, beside the oldest versions that pyproject.toml allows.
.venv/has-lowest: .venv/has-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --extra registry --extra dask \
		pyproject.toml --output-file $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/pins.txt --editable '.[test]'
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
