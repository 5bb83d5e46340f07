#!/bin/sh
# Installs the wheel and the C++ library outside the checkout, and runs them there. Run by `make test-wheel`,
# which builds dist and build/release, and puts .venv on PATH.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TILEWRIGHT_CACHE_DIR="$work/cache"
without_compiler() { env -u CXX PATH="$work/venv/bin" "$@"; }

echo "== tilewright demo, from the wheel, with the oldest dependencies and no system compiler"
python -m venv --without-pip venv
uv pip install --quiet --python venv --resolution lowest-direct --requirements "$checkout/pyproject.toml" --extra compiler
uv pip install --quiet --python venv --no-deps "$checkout"/dist/*manylinux*.whl
without_compiler tilewright demo

echo "== a real model, whose kernels are then shipped to where there is no compiler at all"
# PyTorch and transformers are borrowed from .venv, with the releases of these that they need.
uv pip uninstall --quiet --python venv numpy ml_dtypes typer click rich
python -c 'import sysconfig; print(sysconfig.get_path("platlib"))' >"$(echo venv/lib/*/site-packages)/torch.pth"
generate() { without_compiler tilewright generate HuggingFaceTB/SmolLM2-135M-Instruct --max-new-tokens 8 "$@"; }
generate --chat --prompt "What is the capital of France?" --save-kernels kernels | grep Paris
bare() (export TILEWRIGHT_KERNELS=kernels TILEWRIGHT_CACHE_DIR=/proc/nowhere && generate "$@")
bare --prompt "$(yes 'The capital of Italy is Rome.' | head -n 90) The capital of Italy is" | grep Rome

echo "== examples/cpp, through find_package"
cmake --install "$checkout/build/release" --component cpp --prefix "$work/prefix"
for header in "$work"/prefix/include/tilewright/*.h; do  # each stands alone
  "${CXX:-c++}" -std=c++20 -fsyntax-only -I "$work/prefix/include" -include "$header" -x c++ /dev/null
done
cp -R "$checkout/examples/cpp" example
cmake -S example -B example/build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build example/build
example/build/softmax
