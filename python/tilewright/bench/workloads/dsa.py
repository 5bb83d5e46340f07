"""The demo's kernel: the indexer and sparse attention, as a user would write them."""

import functools
from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor
from tilewright.bench.workloads import indexer, paged, reference
from tilewright.bench.workloads.paged import HEADS, ROW, SCALE, VALUE
from tilewright.bench.workloads.workload import Array, Workload, normal, relative_error, rounding


@tw.jit(dynamic="t s")
def dsa(
    q_index: Annotated[Tensor, "t j e"],
    k_index: Annotated[Tensor, "s e"],
    w: Annotated[Tensor, "t j"],
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "s d"],
) -> tuple[Tensor, Tensor]:
    score = (tw.relu(q_index @ k_index.T) * w[:, :, None]).sum(axis=1)
    chosen = tw.topk(score, 2048, sorted=False).indices
    rows = kv[chosen]
    return tw.softmax(q @ rows.mT * SCALE).astype(rows.dtype) @ rows[..., :512], chosen


def workload(keys: int) -> Workload:
    q_index, k_index, w = indexer.workload(1, keys).arguments
    q, kv = normal(3, (1, HEADS, ROW), "bfloat16", 0.5), normal(4, (keys, ROW), "bfloat16")
    scores = functools.cache(lambda: reference.scores(q_index, k_index, w, np.array([keys])))

    def error(out: Array, chosen: Array) -> float:
        if reference.selection_error(chosen, scores()) > rounding("float32"):
            return np.inf
        return relative_error(out, reference.attention(q, kv, chosen, SCALE, VALUE)[0])

    return Workload(
        kernel=dsa,
        forms=[],
        arguments=(q_index, k_index, w, q, kv),
        error=error,
        tolerance=rounding("bfloat16"),
        peer_tolerance=rounding("float32"),
        work={"bfloat16": keys * paged.INDEXER_WORK_PER_KEY + paged.ATTENTION_WORK},
    )


def in_numpy(q_index: Array, k_index: Array, w: Array, q: Array, kv: Array) -> tuple[Array, Array]:
    """As one would write it for speed in NumPy, for float32 arguments."""
    chosen = indexer.in_numpy(q_index, k_index, w)
    rows = kv[chosen]
    logits = q @ rows.mT * SCALE
    p = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return p @ rows[..., :VALUE] / p.sum(axis=-1, keepdims=True), chosen
