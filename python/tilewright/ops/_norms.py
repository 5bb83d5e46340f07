"""Normalisation along the last axis."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float


@tw.jit(dynamic="...")
def rms_norm(x: Annotated[Tensor, "... d"], weight: Annotated[Tensor, "d"], *, eps: float = 1e-6) -> Tensor:
    """weight * x / sqrt(mean(x²) + eps), in the shape and type of x."""
    check_float(x=x)
    return (x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight).astype(x.dtype)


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
    normed: Tensor = rms_norm(x - x.mean(axis=-1, keepdims=True), weight, eps=eps)
    return (normed if bias is None else normed + bias).astype(x.dtype)
