#!/bin/sh
# Installs Tilewright outside the checkout in each way that a user can, and runs it there. The git URL sees
# only what is committed. Run by `make test-install`, which builds build/release and puts .venv on PATH.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "== tilewright demo, from a wheel that is built from the git URL"
python -m pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$checkout"
python -m venv venv
venv/bin/python -m pip install --quiet --no-compile wheels/tilewright-*.whl
TILEWRIGHT_CACHE_DIR="$work/cache" venv/bin/tilewright demo

echo "== examples/cpp, through find_package"
cmake --install "$checkout/build/release" --component cpp --prefix "$work/prefix"
for header in "$work"/prefix/include/tilewright/*.h; do  # each stands alone
  "${CXX:-c++}" -std=c++20 -fsyntax-only -I "$work/prefix/include" -include "$header" -x c++ /dev/null
done
cp -R "$checkout/examples/cpp" example
cmake -S example -B example/build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build example/build
TILEWRIGHT_CACHE_DIR="$work/cache" example/build/softmax
