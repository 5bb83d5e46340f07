"""A kernel as a TileLang module for an accelerator."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright import _core
from tilewright.tools import output


def emit(kernel: _core.Kernel, target: str, /, *args: Any, **kwargs: Any) -> str:
    """The source of a module whose launcher takes tensors of these types and shapes, on that device."""
    return emit_call(kernel, target, args, kwargs)


def emit_call(
    kernel: _core.Kernel,
    target: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    file: Path | None = None,
) -> str:
    """The source has its seal too, so a module is known again however it came to be in a file."""
    if not isinstance(target, str):
        raise TypeError(f"emit takes the name of a target first, such as 'cuda', not {type(target).__name__}")
    source = kernel._trace_dense(*args, **kwargs).emit(target)
    kind = _kind(kernel, target, title=source.partition("\n")[0])
    if file:
        output.write(file, kind, [source])
    return b"".join(output.sealed(kind, [source])).decode()


def _kind(kernel: _core.Kernel, target: str, title: str) -> output.Kind:
    name = kernel._tracer.name
    identity = f"{name} {output.definition_of(kernel)} "

    # The title has the target, but only as much of the kernel's name as makes an ASCII identifier.
    def seal(digest: str) -> bytes:
        return f"\n\n# {output.SEAL}: {hashlib.sha256((identity + digest).encode()).hexdigest()}\n".encode()

    start = re.escape(title).encode()
    return output.Kind(f"the {target} module of {name}", start, seal, unsealed=b".*", is_source=True)
