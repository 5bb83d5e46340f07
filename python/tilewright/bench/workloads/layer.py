"""`indexer_attention` for one request, with the weights of a DeepSeek-V3.2 layer."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.bench.workloads import paged, reference
from tilewright.bench.workloads.paged import HEADS, INDEX_HEADS, INDEX_SIZE, PAGE, ROW, SCALE, TOP, VALUE
from tilewright.bench.workloads.workload import (
    Array,
    Form,
    Workload,
    aligned,
    normal,
    relative_error,
    rounding,
    turns,
)
from tilewright.tools.machine import Resource

_RANK, _PLAIN, _ROTATED = 1536, 128, ROW - VALUE


def _weights(hidden: int) -> dict[str, Array]:
    shapes: dict[str, tuple[int, ...]] = {
        "q_a_proj": (_RANK, hidden),
        "q_a_norm": (_RANK,),
        "q_b_proj": (HEADS * (_PLAIN + _ROTATED), _RANK),
        "kv_a_proj": (ROW, hidden),
        "kv_a_norm": (VALUE,),
        "kv_b_proj": (HEADS * 2 * _PLAIN, VALUE),
        "q_proj": (INDEX_HEADS * INDEX_SIZE, _RANK),
        "k_proj": (INDEX_SIZE, hidden),
        "k_norm": (INDEX_SIZE,),
        "k_norm_bias": (INDEX_SIZE,),
        "weights_proj": (INDEX_HEADS, hidden),
    }
    return {
        name: normal(seed, shape, "bfloat16", shape[1] ** -0.5 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items(), 10)
    }


def _fused(frequencies: Any, starts: Any, lengths: Any, table: Any, *tensors: Any) -> object:
    return ops.indexer_attention(
        *tensors,
        heads=HEADS,
        frequencies=frequencies,
        scale=SCALE,
        cu_seqlens_q=starts,
        seqlens_k=lengths,
        block_table=table,
        return_indices=True,
    )


def _in_parts(frequencies: Any, starts: Any, lengths: Any, table: Any, x: Any, *tensors: Any) -> object:
    *weights, kv, k = tensors
    batch = {"cu_seqlens_q": starts, "seqlens_k": lengths, "block_table": table}
    q, latent = ops.mla_prolog(x, *weights[:6], kv, heads=HEADS, frequencies=frequencies, **batch)
    q_index, w = ops.indexer_prolog(x, latent, *weights[6:], k, frequencies=frequencies, **batch)
    indices = ops.lightning_indexer(q_index, k, w, **batch)
    return ops.sparse_attention(q, kv, indices, scale=SCALE, cu_seqlens_q=starts, block_table=table), indices


def _pytorch_decode(torch: ModuleType) -> Callable[..., object]:
    """For one token, at the end of the last page."""
    functional = torch.nn.functional
    linear = functional.linear

    def run(frequencies: Any, _: Any, lengths: Any, table: Any, x: Any, *tensors: Any) -> object:
        q_a, q_norm, q_b, kv_a, kv_norm, kv_b, q_proj, k_proj, k_norm, k_bias, w_proj, kv, k = tensors
        angle = (lengths - 1) * frequencies
        cos, sin = angle.cos().float(), angle.sin().float()

        def rotate(a: Any, b: Any) -> list[Any]:
            return [(a * cos - b * sin).to(x.dtype), (a * sin + b * cos).to(x.dtype)]

        def interleaved(y: Any) -> Any:
            return torch.stack(rotate(y[:, 0::2], y[:, 1::2]), -1).flatten(1)

        def half(y: Any) -> Any:
            return torch.cat([*rotate(*y[:, :_ROTATED].chunk(2, -1)), y[:, _ROTATED:]], -1)

        c, r = linear(x, kv_a).split([VALUE, _ROTATED], -1)
        slot = table[0, -1:] * PAGE + PAGE - 1
        kv.view(-1, ROW)[slot] = torch.cat(
            [functional.rms_norm(c, (VALUE,), kv_norm, 1e-6), interleaved(r)], -1
        )
        key = functional.layer_norm(linear(x, k_proj), (INDEX_SIZE,), k_norm, k_bias, 1e-6)
        k.view(-1, INDEX_SIZE)[slot] = half(key)

        latent = functional.rms_norm(linear(x, q_a), (_RANK,), q_norm, 1e-6)
        qn, qr = linear(latent, q_b).view(HEADS, -1).split([_PLAIN, _ROTATED], -1)
        q = torch.cat([(qn[:, None] @ kv_b.view(HEADS, -1, VALUE)[:, :_PLAIN])[:, 0], interleaved(qr)], -1)
        q_index = half(linear(latent, q_proj).view(INDEX_HEADS, -1))
        keys = k.index_select(0, table[0]).flatten(0, 1)
        # The weights' constant factor does not change the ranking.
        indices = (
            paged.pytorch_scores(torch, q_index, keys, linear(x, w_proj)[0]).topk(TOP, sorted=False).indices
        )
        return paged.pytorch_attention(q, paged.pytorch_rows(kv, table[0], indices))[None], indices[None]

    return run


def workload(
    tokens: int, keys: int, *, hidden: int = 7168, in_parts: bool = False, check_every: int = 1
) -> Workload:
    """The last `tokens` of `keys`. Only one token in `check_every` is compared with the reference."""
    weights, table = _weights(hidden), paged.shuffled_table(1, keys)
    frequencies = ops.rope_frequencies.interpret(_ROTATED, factor=40)
    x = normal(0, (tokens, hidden), "bfloat16")
    kv = normal(1, (table.size, PAGE, ROW), "bfloat16")
    k = normal(2, (table.size, PAGE, INDEX_SIZE), "bfloat16")

    @functools.cache
    def expected() -> tuple[Array, Array, Array]:
        layer, positions = reference.Layer(weights, HEADS, frequencies), np.arange(keys - tokens, keys)
        all_kv, all_k = paged.sequence(kv, table[0]), paged.sequence(k, table[0])
        all_kv[positions], all_k[positions] = layer.cached(x, positions)
        checked = x[::check_every], positions[::check_every]
        q_index, w = layer.indexer_queries(*checked)
        return layer.queries(*checked), all_kv, reference.scores(q_index, all_k, w, checked[1] + 1)

    def error(out: Array, indices: Array, call: int = 0) -> float:
        """Rounding changes which keys are chosen, so the output is judged on the keys that were."""
        (q, all_kv, scores), indices = expected(), indices[::check_every]
        selection = reference.selection_error(indices, scores)
        if selection == np.inf:
            return selection
        right, _ = reference.attention(q, all_kv, indices, SCALE, VALUE)
        return selection + relative_error(out[::check_every], right)

    # Half of kv_b_proj is for after the attention.
    parameters = sum(w.size for w in weights.values()) - weights["kv_b_proj"].size // 2
    visible = keys - (tokens - 1) / 2
    batch = np.array([0, tokens], np.int32), np.array([keys], np.int32), table
    stages: list[dict[Resource, float]] = [
        {"bfloat16": tokens * 2 * parameters, "memory": 2 * parameters},
        {"bfloat16": tokens * visible * paged.INDEXER_WORK_PER_KEY, "memory": k.nbytes},
        {"bfloat16": tokens * paged.ATTENTION_WORK, "memory": min(tokens * TOP, keys) * ROW * kv.itemsize},
    ]
    work = {resource: sum(stage[resource] for stage in stages) for resource in stages[0]}
    rotation = [(frequencies, *batch, x, *weights.values(), kv, k)]
    for _ in range(1, turns(int(work["memory"])) if tokens == 1 else 0):
        rotation.append((frequencies, *batch, x, *map(aligned, weights.values()), kv, aligned(k)))
    return Workload(
        kernel=_in_parts if in_parts else _fused,
        forms=[Form(_pytorch_decode, weights=range(5, 5 + len(weights)))] if tokens == 1 else [],
        arguments=rotation[0],
        error=error,
        tolerance=6 * rounding("bfloat16"),
        peer_tolerance=20 * rounding("bfloat16"),
        work=work,
        stages=stages,
        rotation=rotation,
    )
