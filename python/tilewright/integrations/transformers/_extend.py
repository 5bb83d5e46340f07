"""Extends transformers' loaders once it imports them: for quantised checkpoints, and for our own models.

So a program that uses only the back end, the operators or the layers does not import transformers.

That takes an import hook. transformers has no entry points, we could fill its registries only by importing
it, and it reads a checkpoint's config and picks its quantiser before any hook of PyTorch's would run.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tilewright.models.settings import ARCHITECTURES

_NEEDED = (5, 19)

# For a module of transformers, those of ours whose `install` must have run before that one is used.
_EXTENSIONS = {
    "transformers.modeling_utils": [".quantized.quantizer", ".quantized.saving"],
    **{f"transformers.models.{kind}.modeling_{kind}": ["._accelerate", "._saving"] for kind in ARCHITECTURES},
}
_EXTENSIONS["transformers.models.bailing_hybrid.configuration_bailing_hybrid"] = [".ling"]


def has_transformers() -> bool:
    if importlib.util.find_spec("transformers") is None:
        return False
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= _NEEDED


def extend_transformers() -> None:
    sys.meta_path.insert(0, _Watcher())
    for name in _EXTENSIONS:
        if module := sys.modules.get(name):
            _extend(module)


def _extend(module: ModuleType) -> None:
    if has_transformers():
        for name in _EXTENSIONS[module.__name__]:
            importlib.import_module(name, __package__).install(module)


class _Watcher:
    """Leaves the search to the other finders, and adds a step to what they find."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _EXTENSIONS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec:
            spec.loader = _Extending(spec.loader)  # type: ignore[assignment]
        return spec


class _Extending:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _extend(module)
