PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint bench constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dali,tensorflow,dev]"
	touch $@

demo: install
	$(BIN)/python -m bench -m loader=pytorch-cpu,dali-cpu aug_load=0,12 \
		device=emulated device.step_ms=20

test: install
	$(BIN)/python -m pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/false_verdicts.py

# Pins what is in .venv now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude bench --exclude pip > constraints.txt
