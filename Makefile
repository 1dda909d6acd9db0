PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS ?= 1

.PHONY: run test lint

run: .venv/installed
	@test -e .git || .venv/bin/dvc config --local core.no_scm true
	.venv/bin/dvc repro
	@echo
	@cat results/summary.txt
	@echo "(Run \`. .venv/bin/activate\` first, to have the tabfit and dvc commands.)"

# Three workers keep two cores busy, as many tests wait for a server.
test: .venv/installed
	.venv/bin/pytest -n 3 --dist worksteal

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable ".[dev,cluster]"
	touch $@
