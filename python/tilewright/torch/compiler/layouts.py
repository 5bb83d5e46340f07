"""Strides. A graph was traced for those that PyTorch would give each result, and may rely on them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

from tilewright.torch.aten.tensors import example_of, memory_order, shape_of

_aten = torch.ops.aten
# These clone the whole storage of their operand, with its gaps and its offset.
_KEEP_STORAGE = (_aten.copy.default, _aten.select_scatter.default, _aten.slice_scatter.default)


def stride_order(tensor: torch.Tensor) -> list[int]:
    """Its axes from the outermost. By those of size 1, PyTorch tells channels-last from row-major."""
    shape = shape_of(tensor)
    return sorted(range(tensor.dim()), key=lambda axis: (-example_of(tensor.stride(axis)), shape[axis] == 1))


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


def _dense_where_equal(x: torch.Tensor) -> list[tuple[Any, Any]]:
    axes = zip(shape_of(x), x.stride(), dense_strides(x.shape, memory_order(x)), strict=True)
    return [(x.storage_offset(), 0), *((stride, dense) for size, stride, dense in axes if size != 1)]


def is_dense(x: torch.Tensor) -> bool:
    """With no gaps and no offset, as the results of a kernel are."""
    return all(example_of(a) == example_of(b) for a, b in _dense_where_equal(x))


def _bytes(x: torch.Tensor) -> int:
    return int(example_of(x.numel()) * x.itemsize)


def _fills_storage(x: torch.Tensor) -> bool:
    return is_dense(x) and example_of(x.untyped_storage().nbytes()) == _bytes(x)


def has_gaps(node: Node) -> bool:
    """Whether a result of this operation lies in its storage as no kernel's would."""
    result = node.meta["val"]
    if node.target not in _KEEP_STORAGE:
        return not all(map(is_dense, tree_leaves(result)))
    return not _fills_storage(result) or not all(
        statically_known_true(a == b) for a, b in _dense_where_equal(result)
    )


def addressed_by_strides(graph: Graph) -> list[torch.Tensor]:
    """The tensors of whose storage a view is taken by strides and an offset."""
    views: list[Any] = []
    for node in graph.nodes:
        if getattr(node.target, "_opname", "").startswith("as_strided"):
            views.append(node.args[0])
        elif any(name.endswith("_storage_offset") for name in node.kwargs):  # a custom operator writes a view
            views += tree_leaves(node.kwargs.get("_all_bases", []))
    bases = []
    for node in views:
        while getattr(node.target, "is_view", False):
            node = node.args[0]
        bases.append(node.meta["val"])
    return [x for x in bases if not free_unbacked_symbols(x)]


def safe_offsets(arguments: Sequence[object], addressed: Sequence[torch.Tensor]) -> dict[int, int | None]:
    """By position, the storage offset that an argument needs for the graph to be right; None if none will do.

    PyTorch puts an argument's offset into a graph without a guard. And after a write it goes on with a new
    tensor, which may lie otherwise in its storage. Any tensor of the argument's size may be that one.
    """

    def layout(x: torch.Tensor) -> list[int]:
        return list(map(example_of, (*x.stride(), x.storage_offset(), x.untyped_storage().nbytes())))

    offsets = {}
    for position, x in enumerate(arguments):
        if isinstance(x, torch.Tensor) and (like := [y for y in addressed if _bytes(y) == _bytes(x)]):
            is_safe = _fills_storage(x) or all(layout(y) == layout(x) for y in like)
            offsets[position] = example_of(x.storage_offset()) if is_safe else None
    return offsets


def laid_out(result: torch.Tensor, stored: Sequence[int], order: Sequence[int]) -> torch.Tensor:
    """A kernel's result, whose axes are the `stored` ones, with its own axes and strides in this order."""
    sizes = dict(zip(stored, result.shape, strict=True))
    shape = [sizes[axis] for axis in range(len(stored))]
    return result.as_strided_(shape, dense_strides(shape, order))
