# Each target sets up what it needs in $(VENV). PYTHON picks the interpreter of a new one.
VENV ?= .venv
# The version on which the kernels have been run. Python 3.11 takes the newest that it can.
JAX ?= 0.11.2
CUDA := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo cuda)

BIN := $(VENV)/bin
READY := $(VENV)/.ready-jax$(JAX)$(CUDA)-
comma := ,

.PHONY: demo test lint benchmark
.PRECIOUS: $(READY)%

demo: $(READY)base
	$(BIN)/jaxphy demo

test: $(READY)test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(READY)test $(READY)lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)base
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@echo "Setting up $(VENV)"
	@python="$(PYTHON)"; [ -n "$$python" ] || python=$$(tools/find-python) && "$$python" -m venv $(VENV)

$(READY)%: extras = $(subst $() ,$(comma),$(strip $(filter-out base,$*) $(CUDA)))
$(READY)%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(extras),[$(extras)])" "jax==$(JAX); python_version >= '3.12'"
	@find $(VENV) -maxdepth 1 -name '.ready-*' ! -name '$(notdir $(READY))*' -delete
	@touch $@
