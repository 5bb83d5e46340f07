"""A kernel as a TileLang module for an accelerator."""

from typing import Any

from tilewright import _core


def emit(kernel: _core.Kernel, target: str, /, *args: Any, **kwargs: Any) -> str:
    """The source of a module whose launcher takes tensors of these types and shapes, on that device."""
    if not isinstance(target, str):
        raise TypeError(f"emit takes the name of a target first, such as 'cuda', not {type(target).__name__}")
    return kernel._trace_dense(*args, **kwargs).emit(target)
