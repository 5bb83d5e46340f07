#!/bin/sh
# install.sh ENGINE engine   makes .venv/ENGINE anew, from the pins in ENGINE.txt
# install.sh ENGINE plugin   installs the checkout there, with the extension that `make build` has built
set -eu
cd "$(dirname "$0")/.."
home=.venv/$1
pins=engines/$1.txt

# uv, since pip takes minutes over the CUDA libraries that PyPI's PyTorch does not load without.
install() { "$home/bin/uv" pip install --quiet --python "$home/bin/python" --no-deps "$@"; }

if [ "$2" = engine ]; then
  .venv/bin/python -m venv --clear "$home"
  "$home/bin/python" -m pip install --quiet "$(grep '^uv==' "$pins")"
  grep -v '^vllm==' "$pins" | install --requirement -
  if [ "$1" = vllm ]; then
    # For no device, and without the optional front end in Rust.
    VLLM_TARGET_DEVICE=empty CARGO=false RUSTUP_TOOLCHAIN=none \
      install --no-build-isolation --no-binary vllm "$(grep '^vllm==' "$pins")"
  fi
else
  .venv/bin/python -m pip wheel --quiet --no-build-isolation --no-deps --config-settings=wheel.cmake=false \
    --wheel-dir "$home/wheel" .
  install --reinstall "$home"/wheel/tilewright-*.whl
  cp "$(.venv/bin/python -c 'from tilewright import _core; print(_core.__file__)')" \
    "$home"/lib/python*/site-packages/tilewright/
fi
