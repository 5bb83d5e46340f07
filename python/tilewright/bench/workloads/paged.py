"""The library's indexer and sparse attention, at DeepSeek-V3.2's sizes, over a shuffled paged cache."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

import numpy as np

import tilewright as tw
from tilewright import Tensor, ops
from tilewright.bench.workloads import reference
from tilewright.bench.workloads.workload import Array, Form, Workload, normal, relative_error, rounding

PAGE, TOP = 64, 2048
INDEX_HEADS, INDEX_SIZE = 64, 128
HEADS, ROW, VALUE = 128, 576, 512
SCALE = ops.yarn_softmax_scale(192, factor=40)
INDEXER_WORK_PER_KEY = 2 * INDEX_HEADS * INDEX_SIZE
ATTENTION_WORK = 2 * HEADS * TOP * (ROW + VALUE)


def shuffled_table(requests: int, keys: int) -> Array:
    return (
        np.random.default_rng(0).permutation(requests * keys // PAGE).astype(np.int32).reshape(requests, -1)
    )


def sequence(cache: Array, pages: Array) -> Array:
    return cache[pages].reshape(-1, *cache.shape[2:])


def pytorch_scores(torch: ModuleType, q: Any, k: Any, weights: Any) -> Any:
    """For one query. PyTorch's `@` would wrap around in int8."""
    dots = torch._int_mm(q, k.T) if q.dtype == torch.int8 else q @ k.T
    return (dots.relu_() * weights[:, None]).sum(0)


def pytorch_attention(q: Any, rows: Any) -> Any:
    """scaled_dot_product_attention has no fused form for values that are narrower than the keys."""
    return ((q @ rows.mT) * SCALE).softmax(-1) @ rows[..., :VALUE]


def pytorch_rows(kv: Any, pages: Any, indices: Any) -> Any:
    slots = pages[indices // PAGE] * PAGE + indices % PAGE
    return kv.flatten(0, 1).index_select(0, slots.flatten()).view(*slots.shape, -1)


def indexer(requests: int, keys: int, dtype: str = "bfloat16") -> Workload:
    """One query for each request."""
    quantized, table = dtype == "int8", shuffled_table(requests, keys)
    q = normal(0, (requests, INDEX_HEADS, INDEX_SIZE), dtype, 16 if quantized else INDEX_SIZE**-0.5)
    k = normal(1, (table.size, PAGE, INDEX_SIZE), dtype, 16 if quantized else 1)
    weights = normal(2, q.shape[:2], "float32")
    scales = [np.exp(normal(3, x.shape[:2], "float32", 0.2)) for x in (q, k) if quantized]
    starts, lengths = np.arange(requests + 1, dtype=np.int32), np.full(requests, keys, np.int32)

    def kernel(
        q: Any, k: Any, w: Any, starts: Any, lengths: Any, table: Any, sq: Any = None, sk: Any = None
    ) -> Any:
        return ops.lightning_indexer(
            q, k, w, cu_seqlens_q=starts, seqlens_k=lengths, block_table=table, q_scale=sq, k_scale=sk
        )

    def peer(torch: ModuleType) -> Callable[..., object]:
        def run(q: Any, k: Any, w: Any, _: Any, __: Any, table: Any, sq: Any = None, sk: Any = None) -> Any:
            w, chosen = w * sq if quantized else w.to(q.dtype), []
            for b, pages in enumerate(table):
                score = pytorch_scores(torch, q[b], k.index_select(0, pages).flatten(0, 1), w[b])
                score = score * sk.index_select(0, pages).flatten() if quantized else score
                chosen.append(score.topk(TOP, sorted=False).indices)
            return torch.stack(chosen)

        return run

    @functools.cache
    def scores() -> Array:
        w, rows = weights * scales[0] if quantized else weights, []
        for b, pages in enumerate(table):
            score = reference.scores(q[b, None], sequence(k, pages), w[b, None], lengths[b, None])
            rows.append(score * sequence(scales[1], pages) if quantized else score)
        return np.vstack(rows)

    return Workload(
        kernel=kernel,
        forms=[Form(peer)],
        arguments=(q, k, weights, starts, lengths, table, *scales),
        error=lambda indices: reference.selection_error(indices, scores()),
        tolerance=rounding("float32"),
        peer_tolerance=4 * rounding("float32" if quantized else dtype),
        work={"int8" if quantized else "bfloat16": requests * keys * INDEXER_WORK_PER_KEY},
    )


def unpaged_indexer(requests: int, keys: int) -> Workload:
    """The same requests one by one, each with its keys in one piece."""
    paged = indexer(requests, keys)
    q, k, weights, _, _, table = paged.arguments
    for_each = normal(1, (requests, keys, INDEX_SIZE), "bfloat16")
    for_each[...] = k[table].reshape(for_each.shape)

    def kernel(*arguments: Any) -> tuple[object, ...]:
        return tuple(ops.lightning_indexer(q[None], k, w[None]) for q, k, w in zip(*arguments, strict=True))

    return dataclasses.replace(
        paged,
        kernel=kernel,
        forms=[],
        arguments=(q, for_each, weights),
        error=lambda *indices: paged.error(np.vstack(indices)),
    )


@tw.jit(dynamic="t pages width")
def three_lines(
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "pages page d"],
    indices: Annotated[Tensor, "t k"],
    table: Annotated[Tensor, "1 width"],
) -> Tensor:
    rows = kv[table[0][indices // PAGE], indices % PAGE]
    p = tw.softmax(q @ rows.mT * SCALE)
    return (p.astype(rows.dtype) @ rows[..., :VALUE]).astype(q.dtype)


def attention(queries: int, keys: int, *, by_user: bool = False) -> Workload:
    """The queries of one request, each with keys of its own, in the order that the indexer gives."""
    table, rng = shuffled_table(1, keys), np.random.default_rng(1)
    q = normal(0, (queries, HEADS, ROW), "bfloat16", 0.5)
    kv = normal(1, (table.size, PAGE, ROW), "bfloat16")
    indices = np.sort([rng.choice(keys, TOP, replace=False) for _ in range(queries)]).astype(np.int32)
    expected, _ = reference.attention(q, sequence(kv, table[0]), indices, SCALE, VALUE)

    def library(q: Any, kv: Any, indices: Any, table: Any, starts: Any) -> object:
        return ops.sparse_attention(q, kv, indices, scale=SCALE, cu_seqlens_q=starts, block_table=table)

    def peer(q: Any, kv: Any, indices: Any, table: Any, *_: Any) -> object:
        return pytorch_attention(q, pytorch_rows(kv, table[0], indices))

    arguments = q, kv, indices, table
    return Workload(
        kernel=three_lines if by_user else library,
        forms=[Form(lambda torch: peer)],
        arguments=arguments if by_user else (*arguments, np.array([0, queries], np.int32)),
        error=lambda out: relative_error(out, expected),
        tolerance=2 * rounding("bfloat16"),
        peer_tolerance=12 * rounding("bfloat16"),  # it rounds the logits
        work={"bfloat16": queries * ATTENTION_WORK},
    )
