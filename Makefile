PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --dist worksteal

# The same sets in the same order at every run, and no module compiled twice.
export PYTHONHASHSEED := 0
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-extended test-clients test-emulated fuzz simulate ordeal kept-store
.PHONY: lint lint-scripts compatibility

demo: .venv/installed
	$(BIN)/python -m gridmill run examples/hello.pbs
	@echo
	@echo 'gridmill is running. For qsub, qstat and the rest:  . .venv/bin/activate'
	@echo 'To stop it:                                         .venv/bin/gridmill down'

test: .venv/complete
	$(PYTEST) --numprocesses 3 -m 'not extended' $(PYTEST_OPTIONS)

test-extended: .venv/complete
	$(PYTEST) --numprocesses 4 -m extended $(PYTEST_OPTIONS)

test-clients: .venv/complete .venv-clients/complete
	$(BIN)/python -m pytest --numprocesses 6 --no-skips tests/clients $(PYTEST_OPTIONS)

test-emulated: .venv/complete
	$(BIN)/python -m pytest --no-skips tests/emulated $(PYTEST_OPTIONS)

# CI's fuzz tests with many times the cases, and other cases each time.
fuzz: .venv/complete
	$(BIN)/python -m pytest --numprocesses auto --timeout 0 tests/fuzz \
		--fuzz-times 30 --fuzz-seed $$(date +%s) $(PYTEST_OPTIONS)

simulate: .venv/complete
	PYTHONPATH=tests $(BIN)/python -m simulation $(if $(SEED),--replay $(SEED),$(SIMULATE_OPTIONS))

# 50,000 jobs on three hosts, through SIGKILLs, full disks, clock steps and partitions. As root.
ordeal: .venv/complete
	ORDEAL_IN_FULL=1 ORDEAL_SEED=$(or $(SEED),1) $(BIN)/python -m pytest --no-skips --quiet \
		--capture=no --tb=short tests/faults/test_ordeal.py -k every_promise

# Has this version write its store in tests/stores/kept anew. As root.
kept-store: .venv/complete
	PYTHONPATH=tests $(BIN)/python -m stores.keeping src/gridmill

lint: .venv/complete
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-scripts: .venv-deno/complete
	shellcheck --external-sources --severity warning .ci/* examples/grid/*.sh \
		$(filter-out %.md,$(wildcard benchmarks/peers/*))
	cd src/gridmill/engines && ! cat slurm.pl slurm_seldom.pl seldom.pl wrapper.pl | \
		perl -Mstrict -Mwarnings -M-warnings=shadow -c 2>&1 | grep -v 'syntax OK'
	DENO_NO_UPDATE_CHECK=1 .venv-deno/bin/deno lint src/gridmill/web/page

compatibility: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m harness.compatibility

# Made once: making it again with another Python would mix the two.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"gridmill needs Python 3.11 or later; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Just what gridmill needs to run, at the locked versions.
.venv/installed: pyproject.toml requirements.lock src/gridmill/cli/scripts.py | $(BIN)/pip
	sed -n '/==/s/ \\$$//p' requirements.lock > .venv/constraints.txt
	$(PIP) install --constraint .venv/constraints.txt --editable .
	touch $@

.venv/complete: .venv/installed
	$(PIP) install --require-hashes --requirement requirements.lock
	touch $@

.venv-deno/complete: | $(BIN)/pip
	$(PIP) install --upgrade --target .venv-deno deno==2.9.9
	touch $@

# The workflow tools. uv installs their 170 packages in a fraction of pip's time.
.venv-clients/complete: tests/clients/requirements.lock
	$(PYTHON) -m venv --clear .venv-clients
	.venv-clients/bin/pip --quiet --disable-pip-version-check install uv==0.14.0
	.venv-clients/bin/uv pip install --quiet --python .venv-clients/bin/python \
		--compile-bytecode --require-hashes --requirement $<
	touch $@
