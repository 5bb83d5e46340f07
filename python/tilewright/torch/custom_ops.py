"""Kernels as operators of torch.library, which torch.compile and torch.export keep whole."""

import inspect
from collections.abc import Iterable
from typing import Any

from tilewright import _core, ops
from tilewright.torch.operators import Operator, register
from tilewright.torch.schema import schema_of


def custom_op(kernel: _core.Kernel, /, name: str | None = None, *, mutates: str | Iterable[str] = ()) -> Any:
    """Register a kernel with torch.library, and return the operator. It is for inference only.

    Parameters are tensors unless an annotation or a default says otherwise. The kernel returns one tensor,
    unless it is annotated as returning a tuple or None.

    Args:
        name: "namespace::name"; by default, the kernel's name in the namespace `tilewright_user`.
        mutates: the parameters that the kernel writes to, such as "cache scale".
    """
    if not isinstance(kernel, _core.Kernel):
        raise TypeError(f"custom_op takes a kernel, not {kernel!r}: decorate the function with tw.jit")
    name = f"tilewright_user::{kernel._tracer.name}" if name is None else name
    parts = name.split("::")
    if (
        len(parts) != 2
        or not all(part.isidentifier() and part.isascii() for part in parts)
        or parts[0] == "tilewright"
    ):
        raise ValueError(
            f'custom_op: the name must be like "my_library::my_operator", '
            f"in a namespace of your own, not {name!r}"
        )
    written = frozenset(mutates.split() if isinstance(mutates, str) else mutates)
    return register(name, Operator(kernel, schema_of(kernel, written, {}, None), written, {}))


def register_library() -> None:
    """An operator has one schema, so an optional second result is always there or, for `attention`, never."""
    caches = {
        "mla_prolog": "kv_cache kv_scale",
        "indexer_prolog": "k_cache k_scale",
        "indexer_attention": "kv_cache kv_scale k_cache k_scale",
        "compress": "tails",
        "store_entries": "cache",
        "compressed_attention": "recent",
        **{name: "states" for name in ops.__all__ if name.endswith("_step")},
    }
    for name in ops.__all__:
        kernel = getattr(ops, name)
        if isinstance(kernel, _core.Kernel) and any(p.kind == "Tensor" for p in kernel._tracer.parameters):
            flags = {
                flag: name != "attention"
                for flag in inspect.signature(kernel.__wrapped__).parameters
                if flag.startswith("return_")
            }
            written = frozenset(caches.get(name, "").split())
            schema = schema_of(kernel, written, flags, 1 + any(flags.values()) if flags else None)
            register(f"tilewright::{name}", Operator(kernel, schema, written, flags))
