PYTHON ?= python3
BIN := .venv/bin
FOR_TESTS := .venv/.installed-for-tests
FOR_DEMO := .venv/.installed-for-demo
INSTALLED := .venv/.installed
WHEELS := .venv/wheels/.complete
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
SIMULATED := $(BIN)/python tests/simulated_gpu
RESULTS ?= outputs/gpu-check.md
GPU_PYTHON ?= 3.12
# Installing compiles the kernel of fast-cpu.
KERNEL := $(wildcard src/bench/vision/loaders/fast/kernel/*.[ch])

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: install tools demo test test-all test-gpu floors lint docs bench bench-speed bench-gpu gpu-check gpu-wheels constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt $(KERNEL)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt \
		--editable ".[dali,fast,libraries,text,tensorflow,sagemaker,slurm,ray,test,dev]"
	touch $@ $(FOR_DEMO)

$(FOR_DEMO): pyproject.toml constraints.txt $(KERNEL)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[fast]"
	touch $@

# bench with no extra. The tests build packages with hatchling, and may not reach a package index.
$(FOR_TESTS): pyproject.toml constraints.txt $(KERNEL)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[test]"
	$(BIN)/python -m pip download --quiet --dest $(dir $(WHEELS)) hatchling
	touch $@

tools: $(WHEELS)
	.ci/tools

# The tests build environments from these, since they may not reach a package index.
$(WHEELS): | $(INSTALLED)
	$(BIN)/python -m pip download --quiet --dest $(@D) mxnet==1.9.1 numpy==1.23.5 \
		pillow psutil nvidia-ml-py protobuf google-crc32c hatchling
	touch $@

demo: $(FOR_DEMO)
	$(BIN)/python -m bench loader=pytorch-cpu,fast-cpu device=emulated device.step_ms=10 sweep.budget=3m

test: $(FOR_TESTS)
	$(PYTEST) --only=quick

test-all: test install tools test-gpu
	$(PYTEST) --only=rest

test-gpu: install tools
	$(SIMULATED) $(BIN)/python -m pytest -n 2 -m simulated

# Needs a package index, so CI does not run it.
floors: $(FOR_TESTS)
	$(BIN)/python tests/floors.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(FOR_TESTS)
	$(BIN)/python docs/generate.py

bench: install tools
	$(BIN)/python benchmarks/accuracy.py
	$(SIMULATED) $(BIN)/python benchmarks/gpu_accuracy.py
	$(BIN)/python benchmarks/false_verdicts.py
	$(BIN)/python benchmarks/budget_rules.py
	$(BIN)/python benchmarks/time_to_verdict.py
	$(BIN)/python benchmarks/coverage_of_intervals.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/commits.py
	$(BIN)/python benchmarks/runner_cost.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/diagnosing.py
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/script_accuracy.py
	$(BIN)/python benchmarks/script_overhead.py
	$(BIN)/python benchmarks/transform_shares.py
	$(BIN)/python benchmarks/indexing.py
	$(BIN)/python benchmarks/slow_storage.py
	$(BIN)/python benchmarks/data_sources.py

bench-speed: install
	-$(BIN)/python benchmarks/harness.py
	$(BIN)/python benchmarks/loaders.py "$(PHOTOS)"
	$(BIN)/python benchmarks/libraries.py "$(PHOTOS)"

bench-gpu: install
	-$(BIN)/python benchmarks/gpu_accuracy.py
	$(BIN)/python benchmarks/gpu.py

# Installs nothing. Its Python is .venv's if there is one, unless PYTHON is given.
gpu-check:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) \
		benchmarks/gpu_check.py --results "$(RESULTS)"

# What gpu-check needs beyond a usual PyTorch image, for a machine that reaches no package index.
gpu-wheels:
	rm -rf .gpu-wheels
	$(PYTHON) -m pip wheel --quiet --no-deps --constraint constraints.txt --wheel-dir .gpu-wheels \
		hydra-core omegaconf antlr4-python3-runtime
	$(PYTHON) -m pip download --quiet --no-deps --constraint constraints.txt --dest .gpu-wheels \
		--only-binary=:all: --python-version $(GPU_PYTHON) --platform manylinux2014_x86_64 \
		google-crc32c simplejpeg

# Pins what is in .venv now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude bench --exclude pip > constraints.txt
