"""Normalisation along the last axis."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_same


def _normalize(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight


@tw.jit(dynamic="...")
def rms_norm(x: Annotated[Tensor, "... d"], weight: Annotated[Tensor, "d"], *, eps: float = 1e-6) -> Tensor:
    """weight * x / sqrt(mean(x²) + eps), in the shape and type of x."""
    check_float(x=x)
    return _normalize(x, weight, eps).astype(x.dtype)


@tw.jit(dynamic="...")
def gated_rms_norm(
    x: Annotated[Tensor, "... d"],
    gate: Annotated[Tensor, "... d"],
    weight: Annotated[Tensor, "d"],
    *,
    eps: float = 1e-6,
) -> Tensor:
    """weight * x / sqrt(mean(x²) + eps) * sigmoid(gate), in the shape and type of x. gate has that shape."""
    check_float(x=x, gate=gate)
    check_same(gate.shape, x.shape, "gate must have the shape of x")
    gate = tw.broadcast_to(gate, x.shape)  # so that a dynamic size that differs is reported by this name
    return (_normalize(x, weight, eps) * tw.sigmoid(gate)).astype(x.dtype)


@tw.jit(dynamic="...")
def layer_norm(
    x: Annotated[Tensor, "... d"],
    weight: Annotated[Tensor, "d"],
    bias: Annotated[Tensor, "d"] | None = None,
    *,
    eps: float = 1e-6,
) -> Tensor:
    """weight * (x - mean(x)) / sqrt(var(x) + eps) + bias, in the shape and type of x. var divides by d."""
    check_float(x=x)
    centred = x - x.mean(axis=-1, keepdims=True)
    # The mean was rounded, and its error may be all that is left of a nearly constant row.
    normed: Tensor = rms_norm(centred - centred.mean(axis=-1, keepdims=True), weight, eps=eps)
    return (normed if bias is None else normed + bias).astype(x.dtype)
