#!/bin/sh
# Installs Tilewright outside the checkout in each way that a user can, and runs it there. The git URL sees
# only what is committed. Run by `make test-install`, which builds build/release and puts .venv on PATH.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

demo_from() {
  echo "== tilewright demo, installed from $1"
  python -m venv --clear venv
  venv/bin/python -m pip install --quiet "$1"
  TILEWRIGHT_CACHE_DIR=$(mktemp -d "$work/cache.XXXXXX") venv/bin/tilewright demo
}

python -m pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
demo_from wheels/tilewright-*.whl
demo_from "git+file://$checkout"

echo "== examples/cpp, through find_package"
cmake --install "$checkout/build/release" --component cpp --prefix "$work/prefix"
cp -R "$checkout/examples/cpp" example
cmake -S example -B example/build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build example/build
TILEWRIGHT_CACHE_DIR="$work/cache" example/build/softmax
