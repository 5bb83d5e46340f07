"""Mamba's state-space models: a state that decays at a rate which each token picks."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_groups
from tilewright.ops._recurrence import Recurrence, for_each_head


def mamba2_rule(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor | None) -> Recurrence:
    check_float(x=x, dt=dt, a=a, b=b, c=c, **{} if d is None else {"d": d})
    (_, heads, width), (_, groups, size) = x.shape, b.shape
    check_groups(heads, groups, "x", "b")

    def prepare(x: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        return x, x * dt[..., None], tw.exp(dt * a), for_each_head(b, heads), for_each_head(c, heads)

    def advance(state: Tensor, x: Tensor, scaled: Tensor, decay: Tensor, b: Tensor, c: Tensor) -> Tensor:
        state[...] = decay[:, None, None] * state + b[:, :, None] * scaled[:, None, :]
        y = tw.einsum("hn,hnp->hp", c, state)
        return y if d is None else y + d[:, None] * x

    return Recurrence((x, dt, b, c), (heads, size, width), prepare, advance)


def selective_scan_rule(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor | None
) -> Recurrence:
    check_float(x=x, dt=dt, a=a, b=b, c=c, **{} if d is None else {"d": d})
    rates = tw.empty(a.shape[::-1], a.dtype)
    for n in tw.parallel(len(rates)):  # a copy of the whole transpose would be folded into each token's loads
        rates[n] = a[:, n]

    def advance(state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> Tensor:
        state[...] = tw.exp(dt * rates) * state + b[:, None] * (dt * x)
        y = tw.einsum("n,nd->d", c, state)
        return y if d is None else y + d * x

    return Recurrence((x, dt, b, c), rates.shape, lambda *rows: rows, advance)


@tw.jit(dynamic="t n n1")
def mamba2(
    x: Annotated[Tensor, "t h p"],
    dt: Annotated[Tensor, "t h"],
    a: Annotated[Tensor, "h"],
    b: Annotated[Tensor, "t groups size"],
    c: Annotated[Tensor, "t groups size"],
    d: Annotated[Tensor, "h"] | None = None,
    *,
    initial_state: Annotated[Tensor, "n h size p"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
) -> tuple[Tensor, Tensor]:
    """Mamba-2. For each head, token by token, with a state S of [size, P]:

        S = exp(dt * a) S + dt * b xᵀ
        y = Sᵀ c + d * x

    Args:
        x: [T, H, P].
        dt: [T, H], the step Δ, after its bias and softplus.
        a, d: [H]. a is -exp(A_log).
        b, c: [T, G, size]. Head h has group h // (H / G).
        initial_state: [N, H, size, P], zeros by default. It is not changed. transformers keeps the
            transpose: pass its state as `state.mT`.
        cu_seqlens: [N + 1], as for `kda`.

    Returns:
        y [T, H, P] in the type of x, and the state after each sequence, in float32 or float64.
    """
    return mamba2_rule(x, dt, a, b, c, d).over_sequences(initial_state, cu_seqlens)


@tw.jit(dynamic="t n requests b1")
def mamba2_step(
    x: Annotated[Tensor, "t h p"],
    dt: Annotated[Tensor, "t h"],
    a: Annotated[Tensor, "h"],
    b: Annotated[Tensor, "t groups size"],
    c: Annotated[Tensor, "t groups size"],
    d: Annotated[Tensor, "h"] | None,
    states: Annotated[Tensor, "n h size p"],
    slots: Annotated[Tensor, "requests ..."],
    *,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "requests"] | None = None,
) -> Tensor:
    """The recurrence of `mamba2`, in place on a pool of states. The batch is as for `kda_step`."""
    return mamba2_rule(x, dt, a, b, c, d).over_slots(states, slots, cu_seqlens, accepted)


@tw.jit(dynamic="t n n1")
def selective_scan(
    x: Annotated[Tensor, "t channels"],
    dt: Annotated[Tensor, "t channels"],
    a: Annotated[Tensor, "channels size"],
    b: Annotated[Tensor, "t size"],
    c: Annotated[Tensor, "t size"],
    d: Annotated[Tensor, "channels"] | None = None,
    *,
    initial_state: Annotated[Tensor, "n size channels"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
) -> tuple[Tensor, Tensor]:
    """Mamba-1. For each channel, token by token, with a state s of [size]:

        s = exp(dt * a) * s + dt * x * b
        y = s · c + d * x

    Args:
        x, dt: [T, C]. dt is the step Δ, after its bias and softplus.
        a: [C, size], which is -exp(A_log).
        b, c: [T, size].
        d: [C].
        initial_state: [N, size, C], the transpose of transformers'; zeros by default. It is not changed.
        cu_seqlens: [N + 1], as for `kda`.

    Returns:
        y [T, C] in the type of x, and the state after each sequence, in float32 or float64.
    """
    return selective_scan_rule(x, dt, a, b, c, d).over_sequences(initial_state, cu_seqlens)


@tw.jit(dynamic="t n requests b1")
def selective_scan_step(
    x: Annotated[Tensor, "t channels"],
    dt: Annotated[Tensor, "t channels"],
    a: Annotated[Tensor, "channels size"],
    b: Annotated[Tensor, "t size"],
    c: Annotated[Tensor, "t size"],
    d: Annotated[Tensor, "channels"] | None,
    states: Annotated[Tensor, "n size channels"],
    slots: Annotated[Tensor, "requests ..."],
    *,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "requests"] | None = None,
) -> Tensor:
    """The recurrence of `selective_scan`, in place on a pool of states. The batch is as for `kda_step`."""
    return selective_scan_rule(x, dt, a, b, c, d).over_slots(states, slots, cu_seqlens, accepted)
