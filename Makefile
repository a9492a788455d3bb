# Each target makes the environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Compiled programs are kept between runs, except by the benchmarks, which time first calls. The two
# OpenBLAS settings would slow the peers' NumPy. jaxlib 0.10.1 logs a false alarm for each kept program.
CACHED := TF_CPP_MIN_LOG_LEVEL=3 \
	JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/jax-cache JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
TIMED := env -u JAX_COMPILATION_CACHE_DIR -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

# A worker may find a cache entry that another is still writing. It then compiles its own.
PYTEST := $(CACHED) $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile \
	-W "ignore:Error reading persistent compilation cache entry"

NUMERICAL := tests/numerics tests/test_properties.py tests/competitive tests/hebbian tests/mixture \
	tests/core/test_cores.py tests/core/test_saved_files.py

# The experiments behind the accuracies in docs/results.md.
EXPERIMENTS := lvq_borders hybrid_learning sanger_under_som digit_hierarchy em_ellipses \
	missing_values anomaly_roc experts_vowels

.PHONY: demo test test-all test-optimised lint docs reproduce bench
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-experiments
	$(CACHED) $(BIN)/python experiments/demo.py

test: $(VENV)/.has-test
	$(PYTEST) -m "not exhaustive"

test-all: $(VENV)/.has-test
	$(PYTEST)

# The other targets compile without optimisation. This one tests the machine code that users get.
test-optimised: $(VENV)/.has-test
	FULL_COMPILES=1 $(PYTEST) -m "not exhaustive" $(NUMERICAL)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.has-docs
	$(BIN)/python docs/reference.py

reproduce: $(VENV)/.has-bench
	set -e; for name in $(EXPERIMENTS); do $(CACHED) $(BIN)/python experiments/$$name.py; done
	$(CACHED) $(BIN)/python experiments/few_labels.py --splits 2
	$(CACHED) $(BIN)/python experiments/kingma_table.py
	$(CACHED) $(BIN)/python experiments/kingma_styles.py
	$(TIMED) $(BIN)/python benchmarks/clustering.py --parts clusters
	$(TIMED) $(BIN)/python benchmarks/hebbian.py --parts accuracy
	$(TIMED) $(BIN)/python benchmarks/maps.py --parts lvq

bench: $(VENV)/.has-bench
	set -e; for script in benchmarks/[a-z]*.py; do $(TIMED) $(BIN)/python $$script; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
