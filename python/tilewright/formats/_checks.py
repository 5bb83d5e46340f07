"""Checks on a constructor's tensors, which may be NumPy's, PyTorch's or a kernel's."""

from collections.abc import Sequence
from typing import Any

FLOATS = ("float32", "bfloat16", "float16")


def type_of(x: Any) -> str:
    return str(getattr(x, "dtype", type(x).__name__)).removeprefix("torch.")


def check_type(name: str, x: Any, *allowed: str) -> None:
    if not hasattr(x, "shape") or type_of(x) not in allowed:
        raise TypeError(f"{name} must be {' or '.join(allowed)}, not {type_of(x)}")


def check_matrix(name: str, x: Any, *allowed: str) -> tuple[int, ...]:
    """Gives its shape."""
    check_type(name, x, *allowed)
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(f"{name} must be a matrix with columns, or a stack of them, not {list(x.shape)}")
    return tuple(x.shape)


def check_shape(name: str, x: Any, shape: Sequence[int], reason: str) -> None:
    if tuple(x.shape) != tuple(shape):
        raise ValueError(f"{name} must be {list(shape)}, {reason}, not {list(x.shape)}")


def check_blocks(name: str, scales: Any, rows: Sequence[int], columns: int, block: int) -> None:
    if columns % block:
        raise ValueError(f"a row must be whole blocks of {block} weights, but has {columns}")
    check_shape(name, scales, (*rows, columns // block), f"one for each {block} weights")


def check_groups(name: str, scales: Any, rows: Sequence[int], columns: int) -> None:
    *leading, groups = check_matrix(name, scales, *FLOATS)
    if tuple(leading) != tuple(rows) or columns % groups:
        raise ValueError(
            f"{name} must be {[*rows, 'groups']}, for equal groups of the {columns} columns, "
            f"not {list(scales.shape)}"
        )
