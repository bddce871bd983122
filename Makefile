# Needs Rust, and uv or micromamba. All else is installed into .venv.

VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
export PATH := $(VENV)/bin:$(PATH)
export PYO3_PYTHON := $(PYTHON)

# The Rust tests and benchmarks link the LAPACK of the package scipy-openblas32.
LAPACK_DIR = $(shell $(PYTHON) -c "import scipy_openblas32 as s; print(s.get_lib_dir())")
WITH_LAPACK = LIBRARY_PATH=$(LAPACK_DIR) LD_LIBRARY_PATH=$(LAPACK_DIR)

.PHONY: build demo test lint bench wheel test-versions gpu fuzz

$(VENV)/ready: pyproject.toml
	test -x $(PYTHON) || uv venv --seed --python 3.14 $(VENV) \
		|| micromamba create --yes --quiet --prefix $(VENV) --channel conda-forge python=3.14 pip
	$(PYTHON) -m pip install --quiet --group dev
	touch $@

build: $(VENV)/ready
	$(PYTHON) -m pip install --quiet --no-build-isolation --no-deps --editable .

demo: build
	$(PYTHON) examples/demo.py

lint: $(VENV)/ready
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo fmt --check --manifest-path tests/gpu/driver/Cargo.toml
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --all-targets --all-features -- -D warnings
	RUSTFLAGS="--cfg fuzzing" cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings
	cargo clippy --manifest-path tests/gpu/driver/Cargo.toml --target-dir target -- -D warnings
	ruff format --check
	ruff check
	mypy

test: lint build
	$(WITH_LAPACK) cargo test --locked --features cuda,lapack
	cargo run --locked --example filter
	pytest -n auto --dist worksteal

# For a part of it, run `make bench ARGS="likelihood --only chs"`.
bench: build
	$(if $(ARGS),,$(WITH_LAPACK) cargo bench --features lapack --bench kernels)
	$(PYTHON) benches/run.py $(or $(ARGS),--plot)

# $(call install,NAME,ARGUMENTS) installs into the new environment target/NAME.
install = $(PYTHON) -m venv --clear target/$(1) && target/$(1)/bin/pip install --quiet $(2)

wheel: $(VENV)/ready
	$(PYTHON) -m pip install --quiet ziglang
	rm -rf dist
	maturin build --release --locked --zig --compatibility manylinux2014 --out dist
	maturin sdist --out dist
	$(call install,from-wheel,dist/*.whl)
	cd / && $(CURDIR)/target/from-wheel/bin/python -m skillmodels_rs
	$(call install,from-sdist,dist/*.tar.gz)
	cd / && $(CURDIR)/target/from-sdist/bin/python -m skillmodels_rs

# $(call lowest,LIST) pins each requirement in that list of pyproject.toml at its lower bound.
lowest = $(shell $(PYTHON) -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*(own.replace('>=', '==') for own in project$(1)))")
BASE = $(call lowest,['dependencies'])
EXTRA = $(call lowest,['optional-dependencies']['skillmodels']) $(filter tqdm%,$(BASE))
EXTRA_TESTS = workers estimation_progress bootstrap derive_and_tests effects data_labels_and_leavers

# This build with the oldest Python and dependencies, and with the newest JAX. Needs python3.11.
test-versions: export PYTHONPATH := $(CURDIR)/python
test-versions: build
	python3.11 -m venv --clear target/oldest
	$(PYTHON) -m pip --python target/oldest install --quiet --group test $(BASE)
	target/oldest/bin/pytest -n auto tests/standalone
	$(call install,oldest-extra,--group test $(EXTRA))
	target/oldest-extra/bin/pytest -n auto $(EXTRA_TESTS:%=tests/parity/test_%.py)
	$(call install,newest-jax,--group test jax tqdm)
	target/newest-jax/bin/pytest -n auto tests/standalone

# For a host with an NVIDIA GPU and compute-sanitizer.
HARDWARE_TESTS = pytest -n auto --maxprocesses 16 --dist worksteal tests/gpu -k hardware
gpu: export SKILLMODELS_RS_REQUIRE_GPU := 1
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu: build
	$(PYTHON) -m pip install --quiet "jax[cuda13]"
	$(PYTHON) -m skillmodels_rs
	$(HARDWARE_TESTS)
	compute-sanitizer --target-processes all --error-exitcode 1 $(HARDWARE_TESTS)

fuzz:
	cargo install --quiet --locked cargo-fuzz
	mkdir -p fuzz/corpus/spec
	cargo fuzz run --sanitizer none spec fuzz/corpus/spec tests/descriptions -- \
		-max_total_time=600 -timeout=30 -max_len=8192
