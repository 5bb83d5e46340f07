"""Operators for a traced model's cache, attention and experts. They exist only on fake tensors.

A step's tokens are the rows of its tensors, packed as in `tilewright.models.batch`.
"""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.models.sequences import PAGE
from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Kind, Node, named
from tilewright.torch.aten.rules import RULES
from tilewright.torch.aten.tensors import need

_BATCH = "cu_seqlens_q", "seqlens_k", "block_table"

_library = torch.library.Library("tilewright_traced", "DEF")  # type: ignore[no-untyped-call]


def _declare(name: str, schema: str, result: Callable[..., Any], returns: str = "Tensor") -> Any:
    """`result` gives a fake tensor like the operator's result."""
    _library.define(f"{name}({schema}) -> {returns}")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"{_library.ns}::{name}", result, lib=_library)
    return getattr(getattr(torch.ops, _library.ns), name).default


def operator(
    schema: str, result: Callable[..., Any], returns: str = "Tensor"
) -> Callable[[Callable[..., Any]], Any]:
    """Makes an operator of its rule."""

    def define(rule: Callable[..., Any]) -> Any:
        declared = _declare(rule.__name__, schema, result, returns)
        RULES[declared] = rule
        return declared

    return define


# These three have no rules: attention.py replaces them.
# A layer's keys or values so far, [T, heads, length, D], of which x, [T, heads, D], are the last.
cached = _declare(
    "cached",
    "Tensor x, SymInt length, int layer, str name",
    lambda x, length, *_: x.new_empty(*x.shape[:2], length, x.shape[2]),
)
# What is added to the scores: 0, or the least float.
mask = _declare(
    "mask",
    "Tensor like, SymInt[] shape, ScalarType dtype, bool is_causal, int? window",
    lambda like, shape, dtype, *_: like.new_empty(shape, dtype=dtype),
)
# q is [T, heads, D], and k and v are as `cached` gives them.
attend = _declare(
    "attend",
    "Tensor q, Tensor k, Tensor v, Tensor mask, float? scale, float? soft_cap, Tensor? sinks",
    lambda q, _k, v, *_: q.new_empty(*q.shape[:2], v.shape[-1]),
)


@operator("Tensor x, Tensor page, Tensor row, str name", lambda x, *_: x.new_empty(1, PAGE, *x.shape[1:]))
def store(cx: Context, x: Value, page: Value, row: Value, name: str) -> Value:
    """Puts [T, ...] in the pool of pages that is the input `name`, and gives that pool."""
    need(all(isinstance(size, int) for size in cx.shape), "the size of a cache's rows is dynamic")
    pool = named(name, Node(Kind.PARAMETER, "Tensor", "pages", *map(str, cx.shape[1:])))
    cx.effects.append(Node(Kind.OPERATOR, "setitem", pool, (page, row), x.rounded()))
    return Value(pool, cx.shape, cx.dtype)


@operator(
    "Tensor q, Tensor keys, Tensor values, Tensor cu_seqlens, Tensor seqlens, Tensor block_table, "
    "float? scale, int? window, float? soft_cap, Tensor? sinks, Tensor? slopes",
    lambda q, _keys, values, *_: q.new_empty(*q.shape[:2], values.shape[-1]),
)
def attention(cx: Context, q: Value, keys: Value, values: Value, *options: Any) -> Value:
    names = *_BATCH, "scale", "window", "soft_cap", "sinks", "alibi_slopes"
    given = {name: x for name, x in zip(names, options, strict=True) if x is not None}
    q = q.rounded()
    if all(effect.target != "steps.check_batch" for effect in cx.effects):  # the layers share their batch
        cx.effects.append(Node(Kind.LIBRARY, "steps.check_batch", q, keys, *options[: len(_BATCH)]))
    return Value(Node(Kind.LIBRARY, "steps.paged_attention", q, keys, values, **given), cx.shape, cx.dtype)


@operator(
    "Tensor q, Tensor rows, Tensor up, Tensor cu_seqlens, Tensor seqlens, Tensor block_table, float? scale",
    lambda q, rows, up, *_: q.new_empty(
        *q.shape[:2], up.shape[0] // q.shape[1] - (q.shape[2] + up.shape[1] - rows.shape[2])
    ),
)
def latent_attention(cx: Context, q: Value, rows: Value, up: Value, *options: Any) -> Value:
    given = dict(zip((*_BATCH, "scale"), options, strict=True))
    out = Node(Kind.LIBRARY, "latent_attention", q.rounded(), rows, up.matrix(), **given)
    return Value(out, cx.shape, cx.dtype)


@operator(
    "Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights", lambda x, *_: x.new_empty(x.shape)
)
def moe(cx: Context, x: Value, gate_up: Value, down: Value, ids: Value, weights: Value) -> Value:
    out = Node(Kind.LIBRARY, "moe", x.rounded(), gate_up.matrix(), down.matrix(), ids, weights)
    return Value(out, cx.shape, cx.dtype)


@operator("Tensor x, Tensor w, Tensor ids", lambda x, w, ids: x.new_empty(*ids.shape, w.shape[1]))
def expert_linear(cx: Context, x: Value, w: Value, ids: Value) -> Node:
    return Node(Kind.LIBRARY, "steps.expert_linear", x.rounded(), w.matrix(), ids)
