PYTHON ?= python3
BIN := .venv/bin
TESTS := tests
BARE_TESTS := tests/agent tests/e2e tests/releases
POSTGRESQL_TESTS := tests/reservations
QUICK_TESTS := tests/core tests/scheduler tests/slurm tests/reservations/services
# These simulate days of use or fit models.
SLOW_SERVICE_TESTS := planning/test_right_sizing.py planning/test_demand.py accounting prediction
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
# Tests and checks import the settings, which would otherwise create the default data folder.
SCRATCH := GPUTIDE_DATA_DIR=$(CURDIR)/.venv/scratch-data

.PHONY: demo test test-quick test-programs test-bare test-host test-gpu test-sign-on test-pytorch test-projects test-learned lint format compiled bench bench-scale bench-faults bench-limits bench-data bench-sessions bench-pages bench-planner bench-predictor screenshots pin

demo: .venv/server.stamp
	@exec $(BIN)/gputide demo $(if $(PORT),--port $(PORT))

# The Django app's tests run on PostgreSQL too. The whole suite comes last, since it ends by naming what it skipped.
test: compiled
	$(BIN)/pytest -n 2 --database postgresql $(POSTGRESQL_TESTS) $(ARGS)
	$(BIN)/pytest -n 3 --dist loadgroup $(TESTS) $(ARGS)

test-quick: compiled
	$(BIN)/pytest -n 2 $(QUICK_TESTS) $(addprefix --ignore=tests/reservations/services/,$(SLOW_SERVICE_TESTS)) $(ARGS)

test-programs:
	.ci/install-programs

# The other tests start no program, so they are the same on a bare machine.
test-bare:
	.ci/without-programs $(MAKE) test TESTS="$(BARE_TESTS)" POSTGRESQL_TESTS=tests/reservations/api/test_api.py

test-gpu: .venv/dev.stamp
	$(BIN)/pytest --require-all tests/on_demand/test_gpu.py

test-host: compiled
	.ci/install-programs qemu-system-x86 debootstrap e2fsprogs apt-utils socat openssh-client
	DEBIAN=$(DEBIAN) $(BIN)/pytest --require-all --exitfirst --verbose tests/on_demand/test_host.py $(ARGS)

test-sign-on: .venv/dev.stamp
	.ci/install-programs glewlwyd
	$(BIN)/pytest --require-all tests/on_demand/test_real_sign_on.py

test-pytorch: .venv/dev.stamp
	$(BIN)/pytest --require-all $(addprefix tests/on_demand/,test_pytorch.py test_paused_training.py test_templates.py)

test-projects: .venv/dev.stamp
	$(BIN)/pytest --require-all tests/on_demand/test_real_projects.py $(ARGS)

test-learned: .venv/dev.stamp
	$(INSTALL) --constraint constraints.txt --editable '.[learned]'
	$(BIN)/pytest --require-all tests/on_demand/test_learning.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(SCRATCH) $(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# As an installed copy is, even where Python is told to write no bytecode.
compiled: .venv/dev.stamp
	@$(BIN)/python -m compileall -q gputide predictor reservations scheduler workers

bench: compiled
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed --cores 0.5 --systems slurm embedded --measures starts
	$(BIN)/python -m benchmarks.agent_idle

bench-scale: compiled
	$(BIN)/python -m benchmarks.scale quotes
	$(BIN)/python -m benchmarks.scale reports

bench-faults: compiled
	$(BIN)/pytest --require-all tests/e2e/hardship
	$(BIN)/python -m benchmarks.excess
	$(BIN)/python -m benchmarks.faults $(ARGS)

bench-limits: compiled
	$(BIN)/python -m benchmarks.limits

bench-data: compiled
	.ci/install-programs rsync
	$(BIN)/python -m benchmarks.edits
	$(BIN)/python -m benchmarks.edits --s3
	$(BIN)/python -m benchmarks.large_data

bench-sessions: compiled
	$(BIN)/python -m benchmarks.sessions

bench-pages: .venv/dev.stamp
	$(BIN)/python -m benchmarks.pages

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
