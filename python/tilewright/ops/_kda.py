"""Kimi Delta Attention: a matrix of state for each head, decayed and corrected by each token."""

from typing import Annotated, NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_offsets
from tilewright.ops._precision import working_type
from tilewright.ops._slots import Slots

_BAND = 96  # tokens that are prepared at a time, so that workspace does not grow with the sequence


class _Tokens(NamedTuple):
    """What the recurrence needs of one token, or of each of several, in the working type."""

    q: Tensor
    k: Tensor
    v: Tensor
    decay: Tensor
    probe: Tensor  # decay * k, which reads the state as it will be after the decay
    beta: Tensor


def _prepare(inputs: tuple[Tensor, ...], at: tw.Int | slice, scale: tw.Float | None, l2norm: bool) -> _Tokens:
    q, k, v, g, beta = (x[at].astype(working_type(*inputs)) for x in inputs)
    if l2norm:
        q, k = (x * tw.rsqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6) for x in (q, k))
    decay = tw.exp(g)
    return _Tokens(
        q * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale), k, v, decay, decay * k, beta
    )


def _advance(state: Tensor, token: _Tokens) -> Tensor:
    """Updates the state [H, key, value] in place, and gives the token's output [H, value]."""
    q, k, v, decay, probe, beta = token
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
    check_float(q=q, k=k, v=v, g=g, beta=beta)
    tokens, heads, size = q.shape
    sequences = 1 if cu_seqlens is None else check_offsets(cu_seqlens, tokens, "cu_seqlens")
    if initial_state is not None:
        check_float(initial_state=initial_state)
        assert initial_state.shape[0] == sequences, (
            f"initial_state must have one state for each of {sequences} sequences"
        )
    o = tw.empty_like(v)
    state = tw.empty((sequences, heads, size, v.shape[2]), working_type(q, k, v, g, beta, initial_state))
    for n in tw.parallel(sequences):
        lo, hi = (0, tokens) if cu_seqlens is None else (cu_seqlens[n], cu_seqlens[n + 1])
        own = state[n]
        own[...] = 0 if initial_state is None else initial_state[n]
        for first in range(lo, hi, _BAND):
            band = slice(first, min(first + _BAND, hi))
            # The second slice changes nothing, but tells the compiler how much room a band needs.
            *inputs, outputs = (x[band][:_BAND] for x in (q, k, v, g, beta, o))
            prepared = _prepare(tuple(inputs), slice(None), scale, l2norm)
            for t in range(outputs.shape[0]):
                outputs[t] = _advance(own, _Tokens(*(x[t] for x in prepared)))
    return o, state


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
    check_float(q=q, k=k, v=v, g=g, beta=beta)
    wide = working_type(q, k, v, g, beta, states)
    if states.dtype != wide:
        raise TypeError(f"states must be {wide}, not {states.dtype}")
    requests = Slots.checked(slots, cu_seqlens, accepted, q.shape[0], states, "states")

    def step(t: tw.Int, before: Tensor, after: Tensor) -> Tensor:
        if before != after:
            states[after] = states[before]
        return _advance(states[after], _prepare((q, k, v, g, beta), t, scale, l2norm))

    return requests.map_tokens(step, tw.empty_like(v))
