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

check() { (cd tests/python && PATH="$PWD/../../build/oldest/bin:$PATH" python -m pytest -n 2 "$@"); }
check cli/test_commands.py jit/test_torch.py portability/test_zig.py bench/test_report.py \
  agent/test_endpoint.py agent/test_mcp.py agent/test_workspace.py

# GGUF files need a later transformers. The oldest is the one that SGLang pins, so its tests run with that.
install 'transformers>=5.27'
check integrations/transformers/test_gguf.py
