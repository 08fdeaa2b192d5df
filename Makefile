# Each target makes its own environment, given Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-training test-others test-all test-full-size lint

demo: .venv/.product
	$(BIN)/rvc-mlx demo

# Two halves of about equal length, a core each: most tests keep only one busy.
test: .venv/.development
	OPENBLAS_NUM_THREADS=1 $(MAKE) --no-print-directory -j2 test-training test-others

test-training: .venv/.development
	$(BIN)/pytest --quiet tests/training

# With kernels of its own, so that the halves never compile into the same file.
test-others: .venv/.development
	MLX_CPU_CACHE_DIR="$(CURDIR)/.venv/kernels" $(BIN)/pytest --quiet --ignore tests/training

test-all: test test-full-size

test-full-size: .venv/.development .venv-peer/.installed
	RVC_MLX_PEER_PYTHON=$(CURDIR)/.venv-peer/bin/python $(BIN)/pytest -m "slow or peer"

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.product: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: .venv/.product
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# PyTorch and the programs that we compare with stay out of the product's environment.
.venv-peer/.installed: tests/peers/requirements.txt tests/peers/requirements-no-deps.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --no-compile --requirement tests/peers/requirements.txt
	.venv-peer/bin/pip install --quiet --no-compile --no-deps --requirement tests/peers/requirements-no-deps.txt
	touch $@
