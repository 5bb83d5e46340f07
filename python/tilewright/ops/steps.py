"""For `tilewright.models`: the steps between projections, where a hook or an adapter keeps those apart."""

import math
from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._attention import paged_attention as paged_attention
from tilewright.ops._decay import kda_gate
from tilewright.ops._linear import activations_for, describe_weights, project, times
from tilewright.ops._moe import group_by_expert, swiglu
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._paging import check_batch as check_batch
from tilewright.ops._precision import working_type
from tilewright.ops._projections import absorb, projection, values_of
from tilewright.ops._rotary import Layout as Layout
from tilewright.ops._rotary import Rotation

Positions = Annotated[Tensor, "t"]


@tw.jit(dynamic="t")
def latent_rows(
    kv: Annotated[Tensor, "t row"],
    norm: Tensor,
    eps: float,
    positions: Positions,
    frequencies: Tensor | None,
    gain: float,
) -> Tensor:
    """[rms_norm(c); rope(r)] for kv = [c; r]."""
    c, r = tw.split(kv, [len(norm)], axis=-1)
    r = Rotation(frequencies, gain, "interleaved").apply(r, positions)
    return tw.concatenate([rms_norm(c, norm, eps=eps), r.astype(kv.dtype)], axis=-1)


@tw.jit(dynamic="t")
def queries(
    q: Annotated[Tensor, "t heads d"],
    plain: int,
    kv_b: Tensor | Weight | None,
    positions: Positions,
    frequencies: Tensor | None,
    gain: float,
) -> Tensor:
    """[UKᵀ qn; rope(qr)] for q = [qn; qr], where qn has `plain` channels. Without `kv_b`, qn is unchanged."""
    qn, qr = tw.split(q, [plain], axis=-1)
    if kv_b is not None:
        qn = absorb(qn, projection("kv_b", kv_b, None), q)
    qr = Rotation(frequencies, gain, "interleaved").apply(qr, positions)
    return tw.concatenate([qn.astype(q.dtype), qr.astype(q.dtype)], axis=-1)


@tw.jit(dynamic="t")
def values(u: Annotated[Tensor, "t heads c"], plain: int, kv_b: Tensor | Weight) -> Tensor:
    """UV u, for each head."""
    return values_of(u, projection("kv_b", kv_b, None), plain)


@tw.jit(dynamic="t")
def gate_heads(v: Annotated[Tensor, "t heads v"], gate: Annotated[Tensor, "t heads"]) -> Tensor:
    return (v * tw.sigmoid(gate)[..., None]).astype(v.dtype)


@tw.jit(dynamic="t")
def indexer_inputs(
    q: Annotated[Tensor, "t heads d"],
    k: Annotated[Tensor, "t d"],
    norm: Tensor,
    norm_bias: Tensor,
    eps: float,
    positions: Positions,
    frequencies: Tensor,
    gain: float,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    """rope(q) and rope(layer_norm(k)), where the first channels rotate."""
    rotation = Rotation(frequencies, gain, layout)
    k = layer_norm(k.astype(working_type(k)), norm, norm_bias, eps=eps)
    return rotation.apply(q, positions).astype(q.dtype), rotation.apply(k, positions).astype(q.dtype)


@tw.jit(dynamic="t")
def activate(gate: Annotated[Tensor, "t inner"], up: Annotated[Tensor, "t inner"], limit: tw.Float) -> Tensor:
    return swiglu(gate, up, limit).astype(gate.dtype)


@tw.jit(dynamic="t")
def kda_gates(
    f: Annotated[Tensor, "t h d"],
    b: Annotated[Tensor, "t h"],
    a_log: Tensor,
    dt_bias: Tensor,
    lower_bound: float | None,
) -> tuple[Tensor, Tensor]:
    return kda_gate(f, a_log.reshape(-1), dt_bias, lower_bound=lower_bound), tw.sigmoid(b)


@tw.jit(dynamic="t")
def expert_linear(
    x: Annotated[Tensor, "t rows d"],
    w: Annotated[Tensor, "experts n d"] | Weight,
    ids: Annotated[Tensor, "t k"],
) -> Tensor:
    """out[t, j] = w[ids[t, j]] x[t, j], not narrowed. x has a row for each id, or one for each token."""
    assert (ids >= 0).all(), "an expert's id is negative"
    stack = describe_weights(w, None, "w", "scale")
    count, outputs, _ = stack.values.shape
    flat, choices, starts = group_by_expert(ids, count)
    rows, repeats = activations_for(stack, x.reshape(-1, x.shape[2])), ids.shape[1] // x.shape[1]
    out = tw.empty((flat.shape[0], outputs), working_type(x))
    for e in tw.parallel(count):
        mine = choices[starts[e] : starts[e + 1]]
        if mine.shape[0] > 0:
            out[mine] = project(rows.part(mine // repeats), stack.part(e))
    return out.reshape(*ids.shape, outputs)


def product(x: Tensor, w: Weight) -> Tensor:
    """Within a kernel: x wᵀ, not narrowed."""
    y = times(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), describe_weights(w, None, "w", "scale"))
    return y.reshape(*x.shape[:-1], y.shape[1])
