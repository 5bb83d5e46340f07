"""Attention's two products, as operators with rules.

ATen's matmul would round the scores to 16 bits, and copy the keys and values that several heads share.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Node, tw
from tilewright.torch.aten.rules import RULES
from tilewright.torch.aten.rules.table import Rule

_library = torch.library.Library("tilewright_flex", "DEF")  # type: ignore[no-untyped-call]


def _operator(name: str, eager: Callable[[Tensor, Tensor], Tensor], rule: Rule) -> Any:
    """`eager` runs on fake tensors, and on those that no kernel takes."""
    _library.define(f"{name}(Tensor a, Tensor b) -> Tensor")  # type: ignore[no-untyped-call]
    _library.impl(name, eager, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    operator = getattr(getattr(torch.ops, _library.ns), name).default
    RULES[operator] = rule
    return operator


def _eager_scores(q: Tensor, k: Tensor) -> Tensor:
    dtype = torch.float64 if q.dtype == torch.float64 else torch.float32
    return q.to(dtype) @ k.to(dtype).mT


def _scores(cx: Context, q: Value, k: Value) -> Node:
    a, b = (x.rounded() if q.dtype == k.dtype else x.rounded().to(cx.dtype) for x in (q, k))
    product: Node = a @ b.mT
    return product


def _eager_attend(scores: Tensor, v: Tensor) -> Tensor:
    weights: Tensor = torch.ops.aten._safe_softmax(scores, -1)
    return weights.to(v.dtype) @ v


def _attend(cx: Context, scores: Value, v: Value) -> Node:
    weights = tw.softmax(scores)
    if cx.dtype == torch.bfloat16:  # as in PyTorch, and for the fast product
        weights = weights.astype(cx.dtype)
    return weights @ v.rounded()


# q @ k.mT, in float32 or float64.
scores = _operator("scores", _eager_scores, _scores)
# softmax(scores) @ v, in the type of v. A row of -inf gives zeros.
attend = _operator("attend", _eager_attend, _attend)
