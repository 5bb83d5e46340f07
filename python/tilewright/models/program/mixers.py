"""Latent attention and KDA, from a layer's normalised input to its output."""

from typing import Annotated, Any

import tilewright as tw
from tilewright import Tensor, ops
from tilewright.models.program.memory import Pages, States
from tilewright.models.program.weights import Delta, Latent, Matrix, values_of
from tilewright.ops import steps


def latent(
    x: Tensor, positions: Tensor, w: Latent, memory: Pages, selection: Tensor | None, is_lent: bool
) -> tuple[Tensor, Tensor | None]:
    """Also gives the keys that were chosen, if they are lent to the next layer."""
    paging = {"cu_seqlens_q": memory.cu_seqlens, "block_table": memory.block_table}
    options: dict[str, Any] = {
        "q_a_norm": w.q_a_norm,
        "kv_a_norm": w.kv_a_norm.weight,
        "eps": w.kv_a_norm.eps,
        "kv_cache": memory.rows,
        "heads": w.heads,
        "frequencies": w.frequencies,
        "rope_gain": w.gain,
        "positions": positions,
        "seqlens_k": memory.seqlens,
        **paging,
        **_named(q_a=w.q_a, q_b=w.q_b, kv_a=w.kv_a, kv_b=w.kv_b if w.is_sparse else None),
    }
    if not w.is_sparse:
        q, _ = ops.mla_prolog(x, **options)
        v = ops.latent_attention(
            q, memory.rows, scale=w.scale, seqlens_k=memory.seqlens, **paging, **_named(kv_b=w.kv_b)
        )
    else:
        rank = len(w.kv_a_norm.weight)
        if (indexer := w.indexer) is None:
            q, _ = ops.mla_prolog(x, **options)
            u = ops.sparse_attention(q, memory.rows, selection, scale=w.scale, v_dim=rank, **paging)
        else:
            made = ops.indexer_attention(
                x,
                **options,
                **_named(q=indexer.q, k=indexer.k),
                k_norm=indexer.norm.weight,
                k_norm_bias=indexer.norm_bias,
                indexer_eps=indexer.norm.eps,
                weights_proj=values_of(indexer.weights),
                k_cache=memory.keys,
                scale=w.scale,
                topk=indexer.topk,
                indexer_rope_layout=indexer.layout,
                return_indices=is_lent,
            )
            u, selection = made if is_lent else (made, None)
        plain = len(values_of(w.q_b.weight)) // w.heads - (len(values_of(w.kv_a.weight)) - rank)
        v = steps.values(u, plain, w.kv_b.weight)
    if w.gate is not None:
        v = steps.gate_heads(v, w.gate.times(x))
    return w.out.times(_flat(v)), selection if is_lent else None


def delta(x: Tensor, w: Delta, memory: States) -> Tensor:
    by_head = x.shape[0], *memory.states.shape[1:3]
    qkv = tw.empty((x.shape[0], len(w.taps)), x.dtype)
    for part, matrix in zip(tw.split(qkv, 3, axis=1), w.qkv, strict=True):
        part[...] = matrix.times(x)
    f, gate = (_through(matrices, x).reshape(by_head) for matrices in (w.forget, w.gate))
    o = recur(qkv, *steps.kda_gates(f, w.beta.times(x), w.a_log, w.dt_bias, w.bound), w.taps, memory)
    return w.out.times(_flat(ops.gated_rms_norm(o, gate, w.norm.weight, eps=w.norm.eps)))


@tw.jit(dynamic="t slots pieces pieces1 runs")
def recur(
    qkv: Annotated[Tensor, "t channels"],
    g: Annotated[Tensor, "t h d"],
    beta: Annotated[Tensor, "t h"],
    taps: Tensor,
    memory: States,
) -> Tensor:
    """The short convolution, and then the recurrence: [T, H, D]."""
    rows, states, cu_seqlens, _, runs = memory
    out = tw.empty(g.shape, qkv.dtype)
    for number in range(runs.shape[0]):
        first, last, is_stepped, source, target = runs[number]
        lo, hi = cu_seqlens[first], cu_seqlens[last]
        starts, slots = cu_seqlens[first : last + 1] - lo, memory.slots[first:last]
        x, gates = qkv[lo:hi], (g[lo:hi], beta[lo:hi])
        if is_stepped != 0:
            y = ops.causal_conv_step(x, taps, rows, slots, cu_seqlens=starts)
            out[lo:hi] = ops.kda_step(*_heads(y, g), *gates, states, slots, cu_seqlens=starts)
        else:
            own = slots[:, 0]
            y, rows[own] = ops.causal_conv(x, taps, initial_state=rows[own], cu_seqlens=starts)
            out[lo:hi], states[own] = ops.kda(
                *_heads(y, g), *gates, initial_state=states[own], cu_seqlens=starts
            )
        if source >= 0:
            rows[target], states[target] = rows[source], states[source]
    return out


def _named(**matrices: Matrix | None) -> dict[str, object]:
    """As the operators' arguments."""
    return {f"{name}_proj": matrix and matrix.weight for name, matrix in matrices.items()}


def _through(matrices: list[Matrix], x: Tensor) -> Tensor:
    for matrix in matrices:
        x = matrix.times(x)
    return x


def _heads(qkv: Tensor, like: Tensor) -> list[Tensor]:
    return [x.reshape(x.shape[0], *like.shape[1:]) for x in tw.split(qkv, 3, axis=1)]


def _flat(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], x.shape[1] * x.shape[2])
