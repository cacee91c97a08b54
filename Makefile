PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
# Tests and checks import the settings, which would otherwise create the default data folder.
SCRATCH := GPUTIDE_DATA_DIR=$(CURDIR)/.venv/scratch-data

.PHONY: demo test test-gpu test-pytorch lint format bench bench-data bench-pages bench-planner bench-predictor screenshots pin

demo: .venv/server.stamp
	@exec $(BIN)/gputide demo $(if $(PORT),--port $(PORT))

# The second run repeats the Django app's tests on PostgreSQL.
test: .venv/dev.stamp
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)
	$(BIN)/pytest -n 2 --database postgresql tests/reservations $(ARGS)

test-gpu: .venv/dev.stamp
	$(BIN)/pytest --require-all tests/on_demand/test_gpu.py

test-pytorch: .venv/dev.stamp
	$(BIN)/pytest --require-all tests/on_demand/test_pytorch.py tests/on_demand/test_templates.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(SCRATCH) $(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks.start_latency
	$(BIN)/python -m benchmarks.agent_idle

bench-data: .venv/dev.stamp
	$(BIN)/python -m benchmarks.large_data

bench-pages: .venv/dev.stamp
	$(BIN)/python -m benchmarks.pages
	$(BIN)/python -m benchmarks.pages --production

bench-planner: .venv/server.stamp
	$(BIN)/python -m benchmarks.planner $(DATA) $(ARGS)

bench-predictor: .venv/dev.stamp
	$(BIN)/python -m benchmarks.prediction $(DATA) $(ARGS)

screenshots: .venv/dev.stamp
	$(BIN)/python -m docs.screenshots

pin: $(BIN)/pip
	$(INSTALL) --upgrade --upgrade-strategy eager --editable '.[server,dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gputide needs Python 3.11 or later. Name one with PYTHON=.")'
	$(PYTHON) -m venv .venv

.venv/server.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes about a minute the first time."
	@$(INSTALL) --constraint constraints.txt --editable '.[server]'
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes about a minute the first time."
	@$(INSTALL) --constraint constraints.txt --editable '.[server,dev]'
	@touch $@ .venv/server.stamp
