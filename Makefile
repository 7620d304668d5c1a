PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WHEELS := .venv/wheels/.complete

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: install tools demo test lint bench bench-speed bench-gpu constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt \
		--editable ".[dali,fast,tensorflow,sagemaker,slurm,ray,dev]"
	touch $@

tools: $(WHEELS)
	.ci/tools

# The tests build environments from these, since they may not reach a package index.
$(WHEELS): | $(INSTALLED)
	$(BIN)/python -m pip download --quiet --dest $(@D) mxnet==1.9.1 numpy==1.23.5 \
		pillow psutil nvidia-ml-py protobuf google-crc32c hatchling
	touch $@

demo: install
	$(BIN)/python -m bench -m loader=pytorch-cpu,dali-cpu aug_load=0,12 \
		device=emulated device.step_ms=20

test: install tools
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install tools
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/false_verdicts.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/runner_cost.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/diagnosing.py
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/indexing.py
	$(BIN)/python benchmarks/data_sources.py

bench-speed: install
	-$(BIN)/python benchmarks/harness.py
	$(BIN)/python benchmarks/loaders.py "$(PHOTOS)"

bench-gpu: install
	$(BIN)/python benchmarks/gpu.py

# Pins what is in .venv now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude bench --exclude pip > constraints.txt
