PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= .venv-oldest
EXTRAS := demo heic onnx openvino parquet tiff train transformers video
CPP := $(shell find src tests -name '*.cpp' -o -name '*.h')

# Only what gets imported is compiled to bytecode, which is a small part of what is installed. It must then be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo docs reference test oldest test-oldest lint gpu native-address native-thread native-neon

setup: .venv/.installed

# This compiles the engine with warnings as errors, so lint fails on those too.
.venv/.installed: pyproject.toml cmake/CMakeLists.txt $(CPP)
	$(PYTHON) -m venv .venv
	SHUFFLEFORMER_REQUIRE_ENGINE=1 SKBUILD_CMAKE_DEFINE=STRICT=ON \
		$(BIN)/pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 --editable ".[dev]"
	$(BIN)/python -c "import shuffleformer.cli.app, shuffleformer.training.train"
	touch $@

demo: setup
	$(BIN)/python examples/digits.py

docs: setup
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site

reference: setup
	$(BIN)/python docs/scripts/write_reference.py

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Each dependency and extra at the very floor that pyproject.toml states, so a floor that cannot be installed fails.
oldest:
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST)/bin/python --no-deps --resolution lowest-direct \
		$(EXTRAS:%=--extra %) pyproject.toml > $(OLDEST)/floors.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST)/bin/python --constraint $(OLDEST)/floors.txt --editable ".[dev]"

test-oldest: oldest
	$(OLDEST)/bin/pytest

gpu: setup
	PATH="$(abspath $(BIN)):$$PATH" benchmarks/gpu.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP)

# The engine's parity program, built in build/ with the options $(1). These need CMake, but no Python.
parity = cmake -S cmake -B build/$@ --log-level=WARNING -DEXTENSION=OFF -DPARITY=ON -DSTRICT=ON $(1) && \
	cmake --build build/$@
lacks = $(if $(shell grep -s $(1) /proc/cpuinfo),OFF,ON)
sanitizers = -DAVX_VNNI_AS_AVX512=$(call lacks,avx_vnni) -DSOFTWARE_TILES=$(call lacks,amx_int8) \
	-DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$(1) -fno-sanitize-recover=all"
comma := ,

native-address:
	$(call parity,$(call sanitizers,address$(comma)undefined))
	build/$@/parity

native-thread:
	$(call parity,$(call sanitizers,thread))
	build/$@/parity

# Debian's g++-aarch64-linux-gnu and qemu-user.
native-neon:
	$(call parity,-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_BUILD_TYPE=Release)
	qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu build/$@/parity
