"""Manifold-constrained hyper-connections (mHC): several residual streams, which each token mixes anew."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_counts, check_float, require
from tilewright.ops._precision import working_type


@tw.jit(dynamic="t")
def hyper_connection(
    streams: Annotated[Tensor, "t n d"],
    weight: Annotated[Tensor, "mixes flat"],
    base: Annotated[Tensor, "mixes"],
    scale: Annotated[Tensor, "3"],
    *,
    rounds: int = 20,
    eps: float = 1e-6,
    norm_eps: float = 1e-6,
) -> tuple[Tensor, Tensor, Tensor]:
    """A layer's input, and the weights with which its output y joins the streams: post * y + mixᵀ streams.

        [a; b; c] = weight · rms_norm(all of a token's streams), each part with its scale and base
        x    = Σ_i (sigmoid(a[i]) + eps) * streams[i]
        post = 2 * sigmoid(b)
        mix  = softmax(c as [N, N]) + eps, with Sinkhorn's rounds to make its rows and columns sum to 1

    Args:
        streams: [T, N, D].
        weight, base: [(2 + N) N, N D] and [(2 + N) N].
        scale: [3].
        rounds: each divides the rows by their sums plus eps, and then the columns. The first has only the
            columns to do.

    Returns:
        x [T, D] in the type of streams, and post [T, N] and mix [T, N, N] in float32 or float64.
    """
    check_float(streams=streams, weight=weight, base=base, scale=scale)
    check_counts(rounds=rounds)
    tokens, n, size = streams.shape
    shape = (2 + n) * n, n * size
    require(weight.shape == shape, f"weight must be {list(shape)} for {n} streams, not {list(weight.shape)}")
    flat = streams.reshape(tokens, n * size).astype(working_type(streams, weight))
    mixes = (flat @ weight.T) * tw.rsqrt((flat * flat).mean(axis=1, keepdims=True) + norm_eps)
    a, b, c = tw.split(mixes * tw.concatenate(_repeated(scale, n, n, n * n)) + base, [n, 2 * n], axis=1)
    x = ((tw.sigmoid(a) + eps)[:, :, None] * streams).sum(axis=1)
    return x.astype(streams.dtype), 2 * tw.sigmoid(b), _sinkhorn(c.reshape(tokens, n, n), rounds, eps)


def _repeated(items: Tensor, *counts: int | tw.Int) -> list[Tensor]:
    return [tw.broadcast_to(items[i], (count,)) for i, count in enumerate(counts)]


def _sinkhorn(logits: Tensor, rounds: int, eps: float) -> Tensor:
    mix = tw.softmax(logits.transpose(1, 2, 0), axis=1) + eps  # with the tokens last, to fill the lanes
    mix = mix / (mix.sum(axis=0, keepdims=True) + eps)
    for _ in range(rounds - 1):
        mix = mix / (mix.sum(axis=1, keepdims=True) + eps)
        mix = mix / (mix.sum(axis=0, keepdims=True) + eps)
    return mix.transpose(2, 0, 1)
