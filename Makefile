PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
ACTIVE := PATH="$(CURDIR)/$(BIN):$$PATH"

.PHONY: install demo test test-fast lint docs bench

install: .venv/.has-test .venv/.has-lint

demo: .venv/.has-dataspace
	@$(ACTIVE) bash examples/penguins/demo.sh

test: .venv/.has-test
	$(BIN)/python -m pytest -q -n auto

test-fast: .venv/.has-test
	$(BIN)/python -m pytest -q -n auto -m 'not service and not slow'

docs: .venv/.has-dataspace
	$(BIN)/python docs/generate_commands.py

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

WORKLOADS ?= hello fanout fanout-10k chain ingest-big ingest-many fetch-by-name catalog-http \
	s3-many s3-big dask tables catalog-pages value-pages table-large late-edit fanout-large
LIMITS ?= --cap 600
bench:
	$(PYTHON) bench/run.py install --venvs bench/.work
	for workload in $(WORKLOADS); do \
		$(PYTHON) bench/run.py run $$workload --venvs bench/.work --work bench/.work $(LIMITS); \
	done | tee bench/.work/results.jsonl
	bench/.work/venv-dataspace/bin/python bench/simulation.py
	$(PYTHON) bench/report.py bench/.work/results.jsonl bench/.work/speed.svg
	@! grep '"step": "failed"' bench/.work/results.jsonl

.venv/.has-dataspace: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) -e .
	@touch $@

.venv/.has-test .venv/.has-lint: .venv/.has-%: .venv/.has-dataspace
	$(PIP) -e '.[$*]'
	@touch $@
