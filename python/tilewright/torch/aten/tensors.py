"""What PyTorch's fake tensors say: their sizes, types and order in memory, and whether we can take them."""

from collections.abc import Collection
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

# An int, or a SymPy expression in PyTorch's symbols.
Size: TypeAlias = Any

STORAGE = (torch.bfloat16, torch.float16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = (torch.bool, *INTEGERS, *STORAGE, torch.float32, torch.float64)
MOST_AXES = 6


class Unsupported(Exception):
    """This operation cannot be translated, for the reason given."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def fake(node: torch.fx.Node) -> Any:
    return node.meta.get("val")


def example_of(number: Any) -> Any:
    """What a number that may be symbolic was in the call that is being traced."""
    return number.node.hint if hasattr(number, "node") else number


def size_of(size: int | torch.SymInt | torch.SymFloat) -> Size:
    if isinstance(size, int):
        return size
    # Guards may leave an expression, such as n // 4, no value but 1. Only a static 1 broadcasts.
    if isinstance(size, torch.SymInt) and size.node.hint == 1 and statically_known_true(size == 1):
        return 1
    expression = size.node.expr
    return int(expression) if expression.is_Integer else expression


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def is_float(x: Any) -> bool:
    """Whether a number, maybe a symbolic one, is a float to Python."""
    return isinstance(x, float) or not (isinstance(x, int) or x.is_integer)


def computed_in(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in STORAGE else dtype


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes from the outermost, with those of size 1 where they are."""
    long = [axis for axis, size in enumerate(shape_of(tensor)) if size != 1]
    by_stride = iter(sorted(long, key=lambda axis: -example_of(tensor.stride(axis))))
    return [next(by_stride) if axis in long else axis for axis in range(tensor.dim())]


def check_tensor(tensor: Any, dtypes: Collection[torch.dtype]) -> None:
    need(isinstance(tensor, torch.Tensor), "it gives no tensor")
    need(
        tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested,
        "a tensor is not dense, or not on the CPU",
    )
    need(not tensor.is_neg(), "a tensor is a negative view")
    need(tensor.dtype in dtypes, f"a tensor is {tensor.dtype}")
    need(tensor.dim() <= MOST_AXES, "a tensor has more than six axes")
    need(not free_unbacked_symbols(tensor), "a size depends on data")
