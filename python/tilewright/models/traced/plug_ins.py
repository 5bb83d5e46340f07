"""Operators for a traced model's cache, attention and experts. They exist only on fake tensors.

A step's tokens are the rows of its tensors, packed as in `tilewright.models.batch`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright.models.sequences import PAGE
from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Kind, Node, named
from tilewright.torch.aten.rules import RULES
from tilewright.torch.aten.tensors import need

_library = torch.library.Library("tilewright_traced", "DEF")  # type: ignore[no-untyped-call]


def _operator(schema: str, result: Callable[..., Tensor]) -> Callable[[Callable[..., Any]], Any]:
    """Makes an operator of its rule. `result` gives a fake tensor like its result."""

    def define(rule: Callable[..., Any]) -> Any:
        name = _library.define(f"{rule.__name__}({schema}) -> Tensor")  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"{_library.ns}::{name}", result, lib=_library)
        operator = getattr(getattr(torch.ops, _library.ns), name).default
        RULES[operator] = rule
        return operator

    return define


@_operator("Tensor x, Tensor page, Tensor row, str name", lambda x, *_: x.new_empty(1, PAGE, *x.shape[1:]))
def store(cx: Context, x: Value, page: Value, row: Value, name: str) -> Value:
    """Puts [T, heads, D] in the pool of pages that is the input `name`, and gives that pool."""
    need(all(isinstance(size, int) for size in cx.shape), "the size of a cache's rows is dynamic")
    pool = named(name, Node(Kind.PARAMETER, "Tensor", "pages", *map(str, cx.shape[1:])))
    cx.effects.append(Node(Kind.OPERATOR, "setitem", pool, (page, row), x.rounded()))
    return Value(pool, cx.shape, cx.dtype)


@_operator(
    "Tensor q, Tensor keys, Tensor values, Tensor cu_seqlens, Tensor seqlens, Tensor block_table, "
    "float? scale, int? window, float? soft_cap, Tensor? sinks",
    lambda q, _keys, values, *_: q.new_empty(*q.shape[:2], values.shape[-1]),
)
def attention(cx: Context, q: Value, keys: Value, values: Value, *options: Any) -> Value:
    names = "cu_seqlens_q", "seqlens_k", "block_table", "scale", "window", "soft_cap", "sinks"
    given = {name: x for name, x in zip(names, options, strict=True) if x is not None}
    return Value(Node(Kind.LIBRARY, "attention", q.rounded(), keys, values, **given), cx.shape, cx.dtype)


@_operator(
    "Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights", lambda x, *_: x.new_empty(x.shape)
)
def moe(cx: Context, x: Value, gate_up: Value, down: Value, ids: Value, weights: Value) -> Value:
    out = Node(Kind.LIBRARY, "moe", x.rounded(), gate_up.rounded(), down.rounded(), ids, weights)
    return Value(out, cx.shape, cx.dtype)


@_operator("Tensor x, Tensor w, Tensor ids", lambda x, w, ids: x.new_empty(*ids.shape, w.shape[1]))
def expert_linear(cx: Context, x: Value, w: Value, ids: Value) -> Node:
    return Node(Kind.LIBRARY, "steps.expert_linear", x.rounded(), w.rounded(), ids)
