"""Matmuls and attention."""

from collections.abc import Sequence

import torch

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Kind, Node, Operand, named, tw
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.rules.views import reshaped
from tilewright.torch.aten.tensors import STORAGE, need


def contraction(cx: Context, total: Node, *operands: Value | None) -> Node:
    """A sum of products of these operands, in the type that PyTorch gives it."""
    is_alike = all(x is None or x.dtype == cx.dtype for x in operands)
    need(cx.dtype != torch.bool and is_alike, "its types differ")
    return total if cx.dtype.is_floating_point else total.astype(cx.dtype)


def _with_batch_axes(x: Value, kept: int) -> Value:
    """`x` before its leading axes were flattened into one, if they were."""
    source = x if x.unflattened is None else x.unflattened
    return source if source.rank > x.rank and source.shape[-kept:] == x.shape[-kept:] else x


def _product(cx: Context, a: Value, b: Value) -> Value:
    """With the batch axes that the operands had."""
    left, right = (
        (_with_batch_axes(a, 1), b) if a.rank == 2 else (_with_batch_axes(a, 2), _with_batch_axes(b, 2))
    )
    if a.rank == 3 and left.shape[:-2] != right.shape[:-2]:
        left, right = a, b
    product = named("product", _at(cx, left, right))
    return Value(product, left.shape[:-1] + right.shape[-1:], cx.dtype, cx.dtype in STORAGE)


@rule("mm bmm")
def _matmul(cx: Context, a: Value, b: Value) -> Value:
    return reshaped(cx, _product(cx, a, b), cx.shape)


@rule("mv dot matmul")
def _at(cx: Context, a: Value, b: Value) -> Node:
    if (weight := b.weight(transposed=True)) is not None and b.rank == 2:
        return contraction(cx, Node(Kind.LIBRARY, "steps.product", a.rounded(), weight), a, b)
    return contraction(cx, a.rounded() @ b.rounded(), a, b)


@rule("linear")
def _linear(cx: Context, x: Value, weight: Value, bias: Value | None) -> Node:
    product = x.rounded() @ weight.rounded().T
    return contraction(cx, product if bias is None else product + bias, x, weight, bias)


@rule("einsum")
def _einsum(cx: Context, equation: str, factors: Sequence[Value], _path: object) -> Node:
    return contraction(cx, tw.einsum("".join(equation.split()), *(x.rounded() for x in factors)), *factors)


@rule("addmm baddbmm")
def _add_matmul(cx: Context, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    need(all(isinstance(x, int | float) for x in (alpha, beta)), "a factor is dynamic, and so may be 0")
    # Whether PyTorch then ignores NaN in the product depends on the kernel that it picks.
    need(abs(alpha) >= torch.finfo(torch.float32).tiny, "alpha is 0")
    product = _product(cx, a, b)
    if bias.rank > 1:
        product = named("product", reshaped(cx, product, cx.shape))
    total = product.node if alpha == 1 else cx.operand(alpha) * product
    if beta != 0:  # or else even NaN in the bias is ignored
        total = total + (bias.to(cx.dtype) if beta == 1 else bias.to(cx.dtype) * cx.operand(beta))
    return reshaped(cx, product.moved(named("linear", total), product.shape), cx.shape)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    cx: Context,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    mask: Value | None,
    scale: float | None,
) -> tuple[Node, None]:
    need(dropout == 0, "it has dropout")
    need(
        q.rank == 4 and q.shape[0] == k.shape[0] == v.shape[0] and k.shape[1] == v.shape[1],
        "its batches differ",
    )
    (_, heads, queries, size), (groups, keys) = q.shape, k.shape[1:3]
    q, k, v = (named("rounded", x.rounded()) for x in (q, k, v))
    need(heads == groups or (isinstance(heads, int) and isinstance(groups, int)), "its heads are dynamic")

    def by_group(x: Value) -> Operand:
        items = x.to(cx.dtype) if x is mask else x
        if heads == groups or x.rank < 3:
            return items
        split = (groups, heads // groups) if x.shape[-3] == heads else (x.shape[-3], 1)
        return cx.reshape(items, (*x.shape[:-3], *split, *x.shape[-2:]))

    scores = by_group(q) @ by_group(k).mT
    scores *= Node(Kind.OPERATOR, "pow", cx.operand(size), -0.5) if scale is None else cx.operand(scale)
    scores = named("scores", scores if mask is None else scores + by_group(mask))
    if causal:
        weights = tw.softmax(scores, where=tw.arange(cx.size(keys)) <= tw.arange(cx.size(queries))[:, None])
    else:
        weights = tw.softmax(scores)
    if cx.dtype == torch.bfloat16:  # as in PyTorch, and for the fast product
        weights = weights.astype(cx.dtype)
    out = weights @ by_group(v)
    return out if heads == groups else cx.reshape(out, cx.shape), None
