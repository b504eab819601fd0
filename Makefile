PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
DEMO := build/demo
ARCH := $(shell uname -m)
SOURCES := $(shell find crates -name '*.rs' -o -name Cargo.toml) Cargo.toml

.PHONY: setup demo test test-rust test-python test-install test-aarch64
.PHONY: lint lint-rust lint-python docs wheel licenses bench

setup: .venv/.built

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/.built: pyproject.toml $(SOURCES) | $(BIN)/pip
	$(INSTALL) --editable '.[train,tables]' --group test
	touch $@

demo: setup
	rm -rf $(DEMO)
	$(BIN)/python examples/demo_graph.py $(DEMO)/arrays
	$(BIN)/graphspool import $(DEMO)/arrays $(DEMO)/graph.gs --undirected
	$(BIN)/graphspool train $(DEMO)/graph.gs --model sage --epochs 5

test: test-rust test-python

test-rust:
	PYO3_PYTHON=$(PYTHON) cargo test --quiet --workspace $(RUST_TEST_FLAGS)

# Each worker starts on a stretch of its own, so a module's fixtures are seldom made twice.
test-python: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --durations 15

# This wheel is linked for this machine alone, so that the engine of `setup` is not compiled again.
test-install: setup
	$(INSTALL) --quiet maturin
	rm -rf build/wheel
	$(BIN)/maturin build --release --out build/wheel
	PYTHON=$(PYTHON) .ci/try-install build/wheel/*.whl

# On x86-64, with Debian's qemu-user and gcc-aarch64-linux-gnu, and Rust's aarch64 target.
test-aarch64:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
		cargo test --quiet --package graphspool --lib --target aarch64-unknown-linux-gnu

lint: lint-rust lint-python

lint-rust:
	cargo fmt --check
	PYO3_PYTHON=$(PYTHON) cargo clippy --quiet --all-targets -- --deny warnings

lint-python: setup
	$(INSTALL) --quiet --group lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: | $(BIN)/pip
	$(INSTALL) --quiet --group docs
	$(BIN)/mkdocs build --strict --site-dir build/site

# Zig links against an old glibc, and for another processor too: make wheel ARCH=aarch64
wheel: | $(BIN)/pip
	$(INSTALL) --quiet --group wheel
	rm -f LICENSE-THIRD-PARTY LICENSE-RUST-LIBRARY.html
	$(BIN)/maturin sdist --out dist
	$(BIN)/python .ci/notices.py
	PATH="$(CURDIR)/$(BIN):$$PATH" maturin build --release --zig --out dist \
		--target $(ARCH)-unknown-linux-gnu --compatibility manylinux_2_28

licenses:
	cargo deny check licenses

# The peers come from conda-forge, through micromamba: PyG from pip has no neighbour sampler.
.envs/pyg:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		python=3.11 pyg-lib pytorch_geometric pytorch_sparse pytorch-cpu

.envs/dgl:
	CONDA_OVERRIDE_CUDA=12.0 micromamba create --quiet --yes --prefix $(CURDIR)/$@ \
		--channel conda-forge python=3.11 dgl=2.3.0 psutil pandas pydantic pyyaml
	$@/bin/python -m pip install --quiet --no-deps torchdata==0.7.1 || { rm -rf $@; exit 1; }

# For example: make bench BENCH='--runs 1 --dir /mnt/ssd cite sampling'
bench: setup | .envs/pyg .envs/dgl
	$(BIN)/python benchmarks/run.py $(BENCH)
