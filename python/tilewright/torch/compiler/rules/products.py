"""Matmuls and attention."""

from collections.abc import Sequence

import torch

from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.rules.views import reshaped
from tilewright.torch.compiler.writer import STORAGE, Value, Writer, need, shape_of, spell


def _with_batch_axes(x: Value, kept: int) -> Value:
    """`x` before its leading axes were flattened into one, if they were."""
    source = x.unflattened
    return source if source and source.rank > x.rank and source.shape[-kept:] == x.shape[-kept:] else x


def _product(w: Writer, a: Value, b: Value) -> Value:
    """With the batch axes that the operands had."""
    need(w.dtype != torch.bool and a.dtype == b.dtype == w.dtype, "its types differ")
    left, right = (
        (_with_batch_axes(a, 1), b) if a.rank == 2 else (_with_batch_axes(a, 2), _with_batch_axes(b, 2))
    )
    if a.rank == 3 and left.shape[:-2] != right.shape[:-2]:
        left, right = a, b
    code = f"{left.rounded()} @ {right.rounded()}"
    code = code if w.dtype.is_floating_point else f"({code}).astype({spell(w.dtype)})"
    return w.name("product", Value(code, left.shape[:-1] + right.shape[-1:], w.dtype, w.dtype in STORAGE))


@rule("mm bmm")
def _matmul(w: Writer, a: Value, b: Value) -> Value:
    return reshaped(w, _product(w, a, b), w.shape)


def _contraction(w: Writer, code: str, *factors: Value) -> str:
    need(w.dtype != torch.bool and all(x.dtype == w.dtype for x in factors), "its types differ")
    return code if w.dtype.is_floating_point else f"({code}).astype({spell(w.dtype)})"


@rule("mv dot matmul")
def _at(w: Writer, a: Value, b: Value) -> str:
    return _contraction(w, f"{a.rounded()} @ {b.rounded()}", a, b)


@rule("linear")
def _linear(w: Writer, x: Value, weight: Value, bias: Value | None) -> str:
    return _contraction(
        w, f"{x.rounded()} @ {weight.rounded()}.T" + (f" + {bias}" if bias else ""), x, weight, bias or x
    )


@rule("einsum")
def _einsum(w: Writer, equation: str, factors: Sequence[Value], _path: object) -> str:
    operands = ", ".join(x.rounded().code for x in factors)
    return _contraction(w, f"tw.einsum({''.join(equation.split())!r}, {operands})", *factors)


@rule("addmm baddbmm")
def _add_matmul(w: Writer, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    need(all(isinstance(x, int | float) for x in (alpha, beta)), "a factor is dynamic, and so may be 0")
    # Whether PyTorch then ignores NaN in the product depends on the kernel that it picks.
    need(abs(alpha) >= torch.finfo(torch.float32).tiny, "alpha is 0")
    total = _product(w, a, b)
    if bias.rank > 1:
        total = w.name("product", reshaped(w, total, w.shape))
    code = total.code if alpha == 1 else f"{w.operand(alpha, w.dtype)} * {total}"
    if beta != 0:  # or else even NaN in the bias is ignored
        code += f" + {bias.to(w.dtype)}" + ("" if beta == 1 else f" * {w.operand(beta, w.dtype)}")
    return reshaped(w, w.name("linear", total.moved(code, total.shape)), w.shape)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    w: Writer,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    mask: Value | None,
    scale: float | None,
) -> tuple[str, None]:
    need(dropout == 0, "it has dropout")
    need(
        q.rank == 4 and q.shape[0] == k.shape[0] == v.shape[0] and k.shape[1] == v.shape[1],
        "its batches differ",
    )
    (_, heads, queries, size), (groups, keys) = q.shape, k.shape[1:3]
    q, k, v = (w.name("rounded", x.rounded()) for x in (q, k, v))
    need(heads == groups or (isinstance(heads, int) and isinstance(groups, int)), "its heads are dynamic")

    def by_group(x: Value) -> str:
        if heads == groups or x.rank < 3:
            return x.to(w.dtype) if x is mask else x.code
        split = (groups, heads // groups) if x.shape[-3] == heads else (x.shape[-3], 1)
        return w.reshape(x.to(w.dtype) if x is mask else x, (*x.shape[:-3], *split, *x.shape[-2:]))

    factor = f"{w.operand(size, w.dtype)} ** -0.5" if scale is None else w.operand(scale, w.dtype)
    scores = w.let(
        "scores", f"({by_group(q)} @ {by_group(k)}.mT) * {factor}" + (f" + {by_group(mask)}" if mask else "")
    )
    visible = f", where=tw.arange({w.size(keys)}) <= tw.arange({w.size(queries)})[:, None]" if causal else ""
    rounding = ".astype(tw.bfloat16)" * (w.dtype == torch.bfloat16)  # as in PyTorch, and for the fast product
    out = f"tw.softmax({scores}{visible}){rounding} @ {by_group(v)}"
    return out if heads == groups else w.reshape(f"({out})", shape_of(w.result[0])), None
