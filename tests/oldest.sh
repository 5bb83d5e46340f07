#!/bin/sh
# Builds the sdist with the oldest tools that pyproject.toml allows, and runs tests of each extra with the oldest
# release of every dependency. Run by `make test-oldest`, which builds dist and puts .venv on PATH.
set -eu
cd "$(dirname "$0")/.."

install() { uv pip install --quiet --python build/oldest --resolution lowest-direct "$@"; }
python -m venv --clear --without-pip build/oldest
python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
  install --requirements - --requirements pyproject.toml --extra compiler --extra torch --extra agent --extra chart --extra test
install --no-deps --no-build-isolation dist/tilewright-*.tar.gz

cd tests/python
../../build/oldest/bin/python -m pytest -n 2 cli/test_commands.py jit/test_torch.py portability/test_zig.py "$@"
