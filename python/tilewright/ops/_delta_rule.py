"""The delta rule: a matrix of state for each head, decayed and corrected by each token.

Kimi Delta Attention has a decay for each row of the state, and gated DeltaNet one for the whole of it.
"""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_groups
from tilewright.ops._recurrence import Recurrence, for_each_head


def delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, scale: tw.Float | None, l2norm: bool
) -> Recurrence:
    """g is [T, H, key] or [T, H]. q and k may have fewer heads than v."""
    check_float(q=q, k=k, v=v, g=g, beta=beta)
    (_, heads, width), size, is_scalar = v.shape, q.shape[2], g.ndim == 2
    check_groups(heads, q.shape[1], "v", "k")

    def prepare(v: Tensor, q: Tensor, k: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
        if l2norm:
            q, k = (x * tw.rsqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6) for x in (q, k))
        decay = tw.exp(g[..., None] if is_scalar else g)
        q = for_each_head(q * (max(size, 1) ** -0.5 if scale is None else scale), heads)
        k = for_each_head(k, heads)
        return q, k, v, decay, decay * k, beta

    return Recurrence((v, q, k, g, beta), (heads, size, width), prepare, _advance)


def _advance(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, probe: Tensor, beta: Tensor
) -> Tensor:
    """`probe` is decay * k, which reads the state [H, key, value] as it will be after the decay."""
    correction = beta[:, None] * (v - tw.einsum("hk,hkv->hv", probe, state))
    state[...] = decay[:, :, None] * state + k[:, :, None] * correction[:, None, :]
    return tw.einsum("hk,hkv->hv", q, state)


@tw.jit(dynamic="t n n1")
def kda(
    q: Annotated[Tensor, "t h key"],
    k: Annotated[Tensor, "t h key"],
    v: Annotated[Tensor, "t h value"],
    g: Annotated[Tensor, "t h key"],
    beta: Annotated[Tensor, "t h"],
    *,
    scale: tw.Float | None = None,
    initial_state: Annotated[Tensor, "n h key value"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
    l2norm: bool = True,
) -> tuple[Tensor, Tensor]:
    """For each head, token by token, with a state S of [key, value]:

        S' = diag(exp(g)) S
        S  = S' + beta * k (v - S'ᵀ k)ᵀ
        o  = scale * Sᵀ q

    Args:
        q, k, g: [T, H, key]. g is the logarithm of the decay: any number up to 0, or -inf.
        v: [T, H, value].
        beta: [T, H].
        scale: by default, 1 / sqrt(key).
        initial_state: [N, H, key, value], zeros by default. It is not changed.
        cu_seqlens: [N + 1]. Sequence n has the tokens from cu_seqlens[n] to cu_seqlens[n + 1]. By default
            there is one.
        l2norm: first divide q and k by sqrt(their sum of squares + 1e-6).

    Returns:
        o [T, H, value] in the type of v, and the state [N, H, key, value] after each sequence. That is
        float32, or float64 if any argument is.
    """
    return delta_rule(q, k, v, g, beta, scale, l2norm).over_sequences(initial_state, cu_seqlens)


@tw.jit(dynamic="t n b b1")
def kda_step(
    q: Annotated[Tensor, "t h key"],
    k: Annotated[Tensor, "t h key"],
    v: Annotated[Tensor, "t h value"],
    g: Annotated[Tensor, "t h key"],
    beta: Annotated[Tensor, "t h"],
    states: Annotated[Tensor, "n h key value"],
    slots: Annotated[Tensor, "b ..."],
    *,
    scale: tw.Float | None = None,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
    l2norm: bool = True,
) -> Tensor:
    """The recurrence of `kda` for a few tokens of each request, in place on a pool of states.

    Args:
        q, k, v, g, beta, scale, l2norm: as for `kda`.
        states: [slots, H, key, value], with any strides. float32, or float64 if any argument is.
        slots: [B], where each request's state is kept. Or, for draft tokens, [B, S]: the state after a
            request's token j is left in slots[b, j]. A request whose first slot is -1 is padding, and
            gives zeros.
        cu_seqlens: [B + 1]. By default each request has one token, or S.
        accepted: [B], with slots [B, S]: how many of the last call's tokens stand, from 1 to S. The request
            carries on from slots[b, accepted[b] - 1]. By default, from slots[b, 0].

    Returns:
        o [T, H, value] in the type of v.
    """
    return delta_rule(q, k, v, g, beta, scale, l2norm).over_slots(states, slots, cu_seqlens, accepted)


@tw.jit(dynamic="t n n1")
def gated_delta(
    q: Annotated[Tensor, "t key_heads key"],
    k: Annotated[Tensor, "t key_heads key"],
    v: Annotated[Tensor, "t h value"],
    g: Annotated[Tensor, "t h"],
    beta: Annotated[Tensor, "t h"],
    *,
    scale: tw.Float | None = None,
    initial_state: Annotated[Tensor, "n h key value"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
    l2norm: bool = True,
) -> tuple[Tensor, Tensor]:
    """Gated DeltaNet. For each head, token by token, with a state S of [key, value]:

        S' = exp(g) S
        S  = S' + beta * k (v - S'ᵀ k)ᵀ
        o  = scale * Sᵀ q

    Args:
        q, k: [T, Hk, key]. Head h of v has head h // (H / Hk) of them.
        v: [T, H, value].
        g, beta: [T, H]. g is the logarithm of the decay.
        scale, initial_state, cu_seqlens, l2norm: as for `kda`.

    Returns:
        o and the states, as `kda` does.
    """
    return delta_rule(q, k, v, g, beta, scale, l2norm).over_sequences(initial_state, cu_seqlens)


@tw.jit(dynamic="t n b b1")
def gated_delta_step(
    q: Annotated[Tensor, "t key_heads key"],
    k: Annotated[Tensor, "t key_heads key"],
    v: Annotated[Tensor, "t h value"],
    g: Annotated[Tensor, "t h"],
    beta: Annotated[Tensor, "t h"],
    states: Annotated[Tensor, "n h key value"],
    slots: Annotated[Tensor, "b ..."],
    *,
    scale: tw.Float | None = None,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
    l2norm: bool = True,
) -> Tensor:
    """The recurrence of `gated_delta`, in place on a pool of states. The batch is as for `kda_step`."""
    return delta_rule(q, k, v, g, beta, scale, l2norm).over_slots(states, slots, cu_seqlens, accepted)
