# make demo    set up .venv and run the Lightning Indexer and sparse attention over 128K keys
# make build   rebuild the extension in .venv after a change to the C++; for many small changes,
#   first run `.venv/bin/cmake -B build/release -DTILEWRIGHT_UNITY=OFF`
# make test    the C++ and Python tests
# make test-long   the long sweeps, which CI does not run; it needs all that CI does
# make test-sanitized   the C++ tests under ASan and UBSan
# make test-threads   the runtime and compiled kernels under ThreadSanitizer
# make test-portability   NEON under qemu, and Clang; .ci/run lists the Debian packages that it needs
# make install-vllm, make install-sglang   that engine with our plugin, in .venv/vllm or .venv/sglang
# make test-accelerators   plans and TileLang modules for CUDA and Ascend; it needs those packages too, and nvcc
# make gpu-bundle   build/gpu-bundle, which checks and times the CUDA code on a machine with a GPU
# make test-vllm, make test-sglang   serve small models from it
# make lint    clang-format, clang-tidy, ruff, mypy, and the direction of imports and includes
# make docs    the manual as a site, in build/site
# make format  write the Python that comes from include/tilewright/*.def, and apply the formatters
# make wheel   a manylinux wheel and an sdist, in dist/
# make test-wheel   install the wheel and the C++ library outside the checkout, as a user would, and run from there
# make test-install   that, and an install from the git URL, which builds everything again
# make test-oldest   build the sdist, and test it with the oldest release of each dependency

PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Packages are installed without bytecode, and many tests start an interpreter.
unexport PYTHONDONTWRITEBYTECODE
# The suites share their compiled kernels. An entry's key covers our own sources, so none goes stale.
export TILEWRIGHT_TEST_CACHE ?= $(CURDIR)/build/kernels

CMAKE := "$(BIN)/cmake"
CTEST := "$(BIN)/ctest" --output-on-failure --no-tests=error --parallel $(JOBS)
PY := "$(BIN)/python"
PYTEST := $(PY) -m pytest -n $(JOBS) --dist worksteal
PLAIN_TESTS := --ignore tests/python/portability --ignore tests/python/accelerators
TEST_EXTRAS := $(addprefix .venv/.extra-,test torch chart agent test-models compiler)
# Two builds in one directory corrupt it.
LOCK := $(if $(shell command -v flock),flock .venv/build.lock)
CXX_FILES = $(shell find include src tilelib tests examples/cpp python -name '*.h' -o -name '*.cpp')

# Installs the requirements that a Python expression takes from pyproject.toml, which it sees as `toml`.
install = $(PY) -c 'import tomllib; toml = tomllib.load(open("pyproject.toml", "rb")); print(*$(1), sep="\n")' \
	| $(PY) -m pip install --quiet --no-compile --requirement /dev/stdin

# Builds the targets $(1) beside the extension, and runs the C++ tests that the options $(2) pick.
test_release = $(LOCK) $(CMAKE) -B build/release -DTILEWRIGHT_TESTS=ON \
	&& $(LOCK) $(CMAKE) --build build/release --target $(1) && $(CTEST) --test-dir build/release $(2)

.PHONY: demo build test test-cpp test-sanitized test-threads test-python test-long
.PHONY: test-portability test-accelerators gpu-bundle wheel test-wheel test-install test-oldest docs lint format clean
.NOTPARALLEL:

demo: build
	"$(BIN)/tilewright" demo

build: build/release/.installed
	$(LOCK) $(CMAKE) --build build/release --target _core
	$(LOCK) $(CMAKE) --install build/release --component python \
		--prefix "$$($(PY) -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"

test: test-cpp test-python

test-cpp: build
	$(call test_release,all,--label-exclude long --exclude-regex threads)

test-threads: build
	$(call test_release,threads_tests,--tests-regex threads)

# At the level of optimisation that builds soonest.
test-sanitized: .venv/.base
	$(CMAKE) -B build/sanitized -G Ninja -DCMAKE_BUILD_TYPE=Debug -DTILEWRIGHT_TESTS=ON \
		-DTILEWRIGHT_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_DEBUG=-Og
	$(CMAKE) --build build/sanitized
	$(CTEST) --test-dir build/sanitized

test-python: build $(TEST_EXTRAS)
	$(PYTEST) $(PLAIN_TESTS)

test-long: build test-install test-oldest test-environments .venv/.extra-test-agent install-vllm install-sglang
	$(call test_release,all tilelib_long,--label-regex long --no-tests=ignore)
	$(PYTEST) --dist loadgroup --long
	for engine in vllm sglang; do PYTHONPATH=tests $(PY) -m pytest tests/serving --engine $$engine --long || exit; done

# Runs tilelib's tests for the target $(2) in build/$(1), where only they are optimised. $(3) picks the compiler.
test_tilelib = $(CMAKE) -B build/$(1) -G Ninja -Wno-deprecated -DCMAKE_BUILD_TYPE=None -DTILEWRIGHT_TESTS=ON $(3) \
	&& $(CMAKE) --build build/$(1) --target tilelib_$(2) && $(CTEST) --test-dir build/$(1) -R '^tilelib_$(2)$$'
AARCH64 := --toolchain "$(CURDIR)/cmake/aarch64-qemu.cmake" -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest

test-portability: build .venv/.extra-test .venv/.extra-compiler
	$(call test_tilelib,aarch64,neon_bf16,$(AARCH64))
	$(call test_tilelib,clang,$(if $(filter x86_64,$(shell uname -m)),avx2,portable),-DCMAKE_CXX_COMPILER=clang++-16)
	$(PYTEST) tests/python/portability

# The two TileLangs cannot share an environment.
ASCEND_ENVIRONMENT := PYTHON=$(PY) tests/python/accelerators/ascend_environment.sh .venv/ascend
test-accelerators: build .venv/.extra-test .venv/.extra-torch .venv/.extra-test-accelerators
	$(ASCEND_ENVIRONMENT)
	$(PYTEST) --dist loadgroup tests/python/accelerators

gpu-bundle: build .venv/.extra-test .venv/.extra-torch .venv/.extra-test-accelerators
	PYTHONPATH=tests/python:. $(PY) -m accelerators.bundle build/gpu-bundle $(BUNDLE_OPTIONS)

# The wheel needs a C library as new as this machine's. A release is built in an older system, by cibuildwheel.
wheel: build .venv/.extra-dist
	rm -rf build/wheel dist/tilewright-*
	"$(BIN)/pyproject-build" --quiet --no-isolation --sdist --outdir dist
	$(LOCK) "$(BIN)/pyproject-build" --quiet --no-isolation --wheel --outdir build/wheel -Cbuild-dir=build/release
	"$(BIN)/auditwheel" repair --wheel-dir dist build/wheel/*.whl

test-wheel: wheel .venv/.extra-torch
	tests/install.sh

# The git URL sees only what is committed. This tests packaging, so its build goes without the optimiser.
test-install: test-wheel
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && cd "$$work" && $(PY) -m venv venv \
		&& CMAKE_ARGS=-DCMAKE_CXX_FLAGS_RELEASE=-O0 venv/bin/pip install --quiet --no-compile "git+file://$(CURDIR)" \
		&& TILEWRIGHT_CACHE_DIR="$$work/cache" venv/bin/tilewright demo

test-oldest: wheel
	tests/oldest.sh

.PHONY: install-vllm install-sglang test-vllm test-sglang
install-vllm install-sglang: install-%: build .venv/%/.installed
	engines/install.sh $* plugin

# The tests run in .venv, as the servers' clients.
test-vllm test-sglang: test-%: install-% .venv/.extra-test .venv/.extra-torch .venv/.extra-agent
	PYTHONPATH=tests $(PY) -m pytest tests/serving --engine $*

.PRECIOUS: .venv/%/.installed
.venv/%/.installed: engines/%.txt | .venv/.base
	engines/install.sh $* engine
	touch $@

# All that the tests and linters install, so that CI can do it during the build.
.PHONY: test-environments
test-environments: $(TEST_EXTRAS) .venv/.extra-lint .venv/.extra-docs .venv/.extra-dist .venv/.extra-test-accelerators .venv/vllm/.installed .venv/sglang/.installed
	$(ASCEND_ENVIRONMENT)

lint: .venv/.extra-lint .venv/.extra-test .venv/.extra-torch .venv/.extra-chart .venv/.extra-agent
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	PYTHONPATH=python "$(BIN)/lint-imports" --no-cache --no-logo
	$(PY) .ci/check_private_names.py
	$(PY) .ci/check_includes.py
	"$(BIN)/mypy"
	@"$(BIN)/clang-format" --dry-run --Werror $(CXX_FILES)
	$(CMAKE) -B build/lint -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON  \
		-DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_PYTHON=ON -DPython_EXECUTABLE=$(PY)
	@printf '%s\n' build/lint/CMakeFiles/*/Unity/*.cxx build/lint/tests/cpp/CMakeFiles/tilewright_tests.dir/Unity/*.cxx \
		tests/cpp/tilelib/*.cpp examples/cpp/*.cpp src/backends/cpu/routine_table.cpp \
		| xargs -n 1 -P $(JOBS) "$(BIN)/clang-tidy" --quiet --config-file=.clang-tidy -p build/lint \
		--extra-arg=-Wno-unused-command-line-argument

docs: .venv/.extra-docs
	NO_MKDOCS_2_WARNING=1 "$(BIN)/mkdocs" build --strict

format: .venv/.extra-lint
	cd tests/python && $(PY) -m language_tables
	"$(BIN)/ruff" check --fix-only
	"$(BIN)/ruff" format
	@"$(BIN)/clang-format" -i $(CXX_FILES)

clean:
	rm -rf build dist

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Python 3.11 to 3.14 is needed: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | .venv/pyvenv.cfg
	$(call install,toml["build-system"]["requires"] + toml["project"]["dependencies"] + ["cmake>=3.25"] + ["ninja"])
	touch $@

.venv/.extra-%: .venv/.base
	$(call install,toml["project"]["optional-dependencies"]["$*"])
	touch $@

# Editable, so Python changes need no rebuild; without isolation, so that CMake can reuse the build directory.
build/release/.installed: .venv/.base
	@echo "Building Tilewright; the first time takes a few minutes."
	$(LOCK) $(PY) -m pip install --quiet --no-build-isolation --no-deps --config-settings=build-dir=build/release \
		--editable .
	touch $@
