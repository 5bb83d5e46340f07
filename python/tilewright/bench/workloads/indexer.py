"""DeepSeek's Lightning Indexer, and the same two lines with other sizes, types and functions."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright import Tensor
from tilewright.bench.workloads.workload import Array, Form, Workload, normal, rounding
from tilewright.tools.machine import Resource

TOP = 2048


@tw.jit(dynamic="t s")
def indexer(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "s d"],
    w: Annotated[Tensor, "t h"],
) -> Tensor:
    score = (tw.relu(q @ k.T) * w[:, :, None]).sum(axis=1)
    return tw.topk(score, 2048).indices


class _Function(NamedTuple):
    ours: Callable[..., Tensor]
    pytorch: Callable[[ModuleType], Callable[..., Any]]
    numpy: Callable[..., Array]


_erf = np.vectorize(math.erf, otypes=[np.float64])

_ACTIVATIONS = {
    "relu": _Function(tw.relu, lambda torch: torch.relu, lambda x: np.maximum(x, 0)),
    "gelu": _Function(
        tw.gelu, lambda torch: torch.nn.functional.gelu, lambda x: x * (1 + _erf(x / 2**0.5)) / 2
    ),
    "silu": _Function(tw.silu, lambda torch: torch.nn.functional.silu, lambda x: x / (1 + np.exp(-x))),
    "square": _Function(lambda x: x * x, lambda torch: torch.square, np.square),
}
_REDUCTIONS = {
    "sum": _Function(tw.sum, lambda torch: torch.sum, np.sum),
    "max": _Function(tw.max, lambda torch: torch.amax, np.max),
    "logsumexp": _Function(
        tw.logsumexp, lambda torch: torch.logsumexp, lambda x, axis: np.log(np.exp(x).sum(axis))
    ),
}
# No target multiplies float16 as it is.
_PEAKS: dict[str, Resource] = {
    "bfloat16": "bfloat16",
    "float16": "float32",
    "float32": "float32",
    "int8": "int8",
}


def workload(
    queries: int,
    keys: int,
    *,
    heads: int = 64,
    size: int = 128,
    dtype: str = "bfloat16",
    activation: str = "relu",
    reduction: str = "sum",
    check_every: int = 1,
) -> Workload:
    """Only one query in `check_every` is compared with the reference."""
    activate, reduce = _ACTIVATIONS[activation], _REDUCTIONS[reduction]
    # Dot products of about 1, where the activations curve; or as much of int8's range as cannot overflow it.
    q_scale, k_scale = (16, 16) if dtype == "int8" else (size**-0.5, 1)
    q = normal(0, (queries, heads, size), dtype, q_scale)
    k = normal(1, (keys, size), dtype, k_scale)
    w = normal(2, (queries, heads), "float32" if dtype == "int8" else dtype)

    @tw.jit(dynamic="t s")
    def variant(
        q: Annotated[Tensor, "t h d"], k: Annotated[Tensor, "s d"], w: Annotated[Tensor, "t h"]
    ) -> Tensor:
        score = reduce.ours(activate.ours(q @ k.T) * w[:, :, None], axis=1)
        return tw.topk(score, TOP).indices

    def peer(torch: ModuleType) -> Callable[..., object]:
        their_activate, their_reduce = activate.pytorch(torch), reduce.pytorch(torch)
        # PyTorch's `@` would wrap around in int8.
        multiply = torch._int_mm if dtype == "int8" else torch.mm

        def run(q: Any, k: Any, w: Any) -> object:
            dots = multiply(q.flatten(0, 1), k.T).view(queries, heads, keys)
            return their_reduce(their_activate(dots) * w[:, :, None], 1).topk(TOP).indices

        return run

    @functools.cache
    def reference() -> Array:
        wide_k = k.astype(np.float64)
        rows = zip(q[::check_every].astype(np.float64), w[::check_every].astype(np.float64), strict=True)
        return np.stack(
            [reduce.numpy(activate.numpy(qt @ wide_k.T) * wt[:, None], axis=0) for qt, wt in rows]
        )

    return Workload(
        kernel=indexer if (activation, reduction) == ("relu", "sum") else variant,
        forms=[Form(peer)],
        arguments=(q, k, w),
        error=lambda indices: ranking_error(indices[::check_every], reference()),
        tolerance=rounding("float32"),
        peer_tolerance=4 * rounding(w.dtype.name),
        work={_PEAKS[dtype]: 2 * queries * heads * size * keys},
    )


def ranking_error(indices: Array, scores: Array) -> float:
    """How far the chosen keys' scores are from the best ones, place by place: near-ties may go either way."""
    if indices.shape != (len(scores), TOP) or indices.min() < 0 or indices.max() >= scores.shape[1]:
        return np.inf
    if (np.diff(np.sort(indices)) == 0).any():
        return np.inf
    best = np.sort(scores)[:, ::-1][:, :TOP]
    return float(np.abs(np.take_along_axis(scores, indices, axis=1) - best).max() / np.abs(scores).max())


def in_numpy(q: Array, k: Array, w: Array) -> Array:
    """The indexer as one would write it for speed in NumPy, for float32 arguments."""
    dots = (q.reshape(-1, q.shape[-1]) @ k.T).reshape(*w.shape, -1)
    score = (w[:, None, :] @ np.maximum(dots, 0, out=dots))[:, 0]
    chosen = np.argpartition(-score, TOP - 1)[:, :TOP]
    return np.take_along_axis(chosen, np.argsort(-np.take_along_axis(score, chosen, axis=1)), axis=1)
