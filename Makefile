# Each target sets up what it needs in $(VENV). PYTHON picks the interpreter of a new one.
VENV ?= .venv
# The version on which the kernels have been run. Python 3.11 takes the newest that it can.
JAX ?= 0.11.2
# CUDA 13 needs driver 580.
CUDA := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
	awk -F . '/^[0-9]/ { print ($$1 >= 580 ? "cuda13" : "cuda12"); exit }')

BIN := $(VENV)/bin
READY := $(VENV)/.ready-jax$(JAX)$(CUDA)-
# JAX's CUDA plugin and ptxas, with which tests/architectures compiles for cards that are not there.
COMPILER := $(VENV)/cuda-compiler/.ready-jax$(JAX)
HAS_COMPILER := python_version >= '3.12' and sys_platform == 'linux'

.PHONY: demo test lint benchmark
.PRECIOUS: $(READY)%

demo: $(READY)base
	$(BIN)/jaxphy demo

test: $(READY)test $(if $(findstring --thorough,$(ARGS)),$(COMPILER))
	$(if $(CUDA),,tools/with-jemalloc) $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(READY)test $(READY)lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)base
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@echo "Setting up $(VENV)"
	@python="$(PYTHON)"; [ -n "$$python" ] || python=$$(tools/find-python) && "$$python" -m venv $(VENV)

$(READY)%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out base,$*),[$*])" \
		"jax==$(JAX); python_version >= '3.12'" $(if $(CUDA),"jax[$(CUDA)]")
	@find $(VENV) -maxdepth 1 -name '.ready-*' ! -name '$(notdir $(READY))*' -delete
	@touch $@

$(COMPILER): | $(BIN)/pip
	@rm -rf $(@D) && mkdir $(@D)
	$(BIN)/pip install --quiet --no-deps --target $(@D) \
		$(foreach name,jax-cuda13-plugin==$(JAX) jax-cuda13-pjrt==$(JAX) nvidia-cuda-nvcc nvidia-nvvm,"$(name); $(HAS_COMPILER)")
	@touch $@
