"""Positions that a decode step counts from the length of its cache. Each packed token has its own."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tilewright.models.traced.probe import RESHAPES, upstream
from tilewright.models.traced.tracing import Tracing, is_number, name_of
from tilewright.torch.aten.tensors import Size, fake, need, shape_of, size_of

# None of them lets one position affect another, as a prompt's positions would in a maximum.
_APART = (
    *RESHAPES,
    *("embedding", "index", "index_select", "cat", "stack", "repeat"),
    *("slice", "select", "split", "split_with_sizes", "transpose"),
)
_UNUSUAL = "it uses the length of its cache for more than positions"


def count_for_each_token(tracing: Tracing, module: fx.GraphModule, past: Size, columns: fx.Node) -> None:
    """Puts `columns`, [rows, 1], in place of the ranges that start at `past`."""
    stacked: dict[fx.Node, Any] = {}  # each with a first axis for the rows
    rows = shape_of(fake(columns))[0]
    for node in list(module.graph.nodes):
        if node.op != "call_function" or is_number(node):
            continue
        operands = [x for x in node.all_input_nodes if x in stacked]
        if any(is_number(x) and _has(x, past) for x in node.all_input_nodes):
            stacked[node] = tracing.insert(node, partial(_counted, fake(node), _offset(node, past)), columns)
        elif operands and name_of(node) == "getitem":
            stacked[node] = stacked[operands[0]][node.args[1]]
        elif operands:
            is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
            need(is_pointwise or name_of(node) in _APART, _UNUSUAL)
            first, *others = shape = shape_of(tree_leaves(fake(node))[0]) or (1,)
            need(all(isinstance(size, int) for size in others), _UNUSUAL)
            if isinstance(first, int):
                inputs = [stacked.get(x, x) for x in node.all_input_nodes]
                stacked[node] = tracing.insert(node, partial(_mapped, node, operands), *inputs)
                continue
            need(first == rows and (is_pointwise or name_of(node) == "expand"), _UNUSUAL)
            for x in operands:  # which is broadcast along the rows
                one, *own = (1,) * (len(shape) - fake(x).ndim) + shape_of(fake(x))
                need(one == 1, _UNUSUAL)
                node.replace_input_with(x, tracing.insert(node, partial(_as_rows, own), stacked[x]))
    module.graph.eliminate_dead_code()


def _has(number: fx.Node, past: Size) -> bool:
    return past in free_symbols(fake(number))


def _offset(node: Any, past: Size) -> int:
    """Of arange(past + n, past + n + 1) or arange(1) + past + n."""
    need(name_of(node) in ("arange", "add") and len(node.args) == 2, _UNUSUAL)
    need(set(shape_of(fake(node))) == {1}, _UNUSUAL)
    if name_of(node) == "add":
        _, sources = upstream([node.args[0]], RESHAPES)
        need([(name_of(x), x.args) for x in sources] in ([("arange", (1,))], [("arange", (0, 1))]), _UNUSUAL)
        need(not node.kwargs, _UNUSUAL)
    start = node.args[name_of(node) == "add"]
    need(isinstance(start, fx.Node) and (offset := size_of(fake(start)) - past).is_Integer, _UNUSUAL)
    return int(offset)


def _counted(like: Tensor, offset: int, columns: Tensor) -> Tensor:
    return _as_rows(list(like.shape), (columns + offset).to(like.dtype))


def _as_rows(shape: list[int], x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], *shape)


def _mapped(node: Any, operands: list[fx.Node], *inputs: Tensor) -> Any:
    def one(*values: Tensor) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        return node.target(*args, **kwargs)

    return torch.vmap(one, tuple(0 if x in operands else None for x in node.all_input_nodes))(*inputs)
