PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
DEMO := build/demo
SOURCES := $(shell find crates -name '*.rs' -o -name Cargo.toml) Cargo.toml

.PHONY: setup demo test test-rust test-python lint lint-rust lint-python wheel bench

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
	cargo test --quiet --package graphspool

# Each worker starts on a stretch of its own, so a module's fixtures are seldom made twice.
test-python: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --durations 15

lint: lint-rust lint-python

lint-rust:
	cargo fmt --check
	PYO3_PYTHON=$(PYTHON) cargo clippy --quiet --all-targets -- --deny warnings

lint-python: setup
	$(INSTALL) --quiet --group lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

wheel: | $(BIN)/pip
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

# The peers come from conda-forge, through micromamba: PyG from pip has no neighbour sampler.
.envs/pyg:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		python=3.11 pyg-lib pytorch_geometric pytorch_sparse pytorch-cpu

.envs/dgl:
	CONDA_OVERRIDE_CUDA=12.0 micromamba create --quiet --yes --prefix $(CURDIR)/$@ \
		--channel conda-forge python=3.11 dgl=2.3.0 psutil pandas pydantic pyyaml
	$@/bin/python -m pip install --quiet --no-deps torchdata==0.7.1

# For example: make bench BENCH='--runs 1 --dir /mnt/ssd cite sampling'
bench: setup | .envs/pyg .envs/dgl
	$(BIN)/python benchmarks/run.py $(BENCH)
