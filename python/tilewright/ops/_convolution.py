"""A short causal convolution of each channel, whose state is the last few rows of its input."""

from collections.abc import Iterable
from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_offsets, require
from tilewright.ops._precision import working_type
from tilewright.ops._slots import Slots


def _taps(weight: Tensor, **states: Tensor | None) -> Tensor:
    """Checks the weight and the states that go with it, and gives it as [W, C] with contiguous rows."""
    require(
        weight.ndim > 1 and weight.shape[1:-1] in ((), (1,)) and weight.shape[-1] > 0,
        f"weight must be [C, 1, W] or [C, W] with W at least 1, not {list(weight.shape)}",
    )
    width = weight.shape[-1]
    for name, state in states.items():
        if state is not None:
            check_float(**{name: state})
            require(state.shape[1] == width - 1, f"{name} must have {width - 1} rows, not {state.shape[1]}")
    taps = tw.empty((width, len(weight)), working_type(weight))
    for j in range(width):  # a copy of the whole transpose would be folded into each token's loads
        taps[j] = weight[..., j].reshape(-1)
    return taps


def _output(taps: Tensor, window: Iterable[Tensor], silu: bool) -> Tensor:
    """A token's output, from the W rows that end with its own."""
    first, *rest = (tap * row for tap, row in zip(taps, window, strict=True))
    y = sum(rest, first)
    return tw.silu(y) if silu else y


def _shift(before: Tensor, row: Tensor, after: Tensor) -> None:
    """Writes the state that drops the oldest row of `before` and takes in a new one."""
    after[:-1] = before[1:]
    after[-1:] = row


@tw.jit(dynamic="t n n1")
def causal_conv(
    x: Annotated[Tensor, "t c"],
    weight: Annotated[Tensor, "c ..."],
    *,
    initial_state: Annotated[Tensor, "n past c"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
    silu: bool = True,
) -> tuple[Tensor, Tensor]:
    """y[t, c] = silu(Σ_j weight[c, j] * x[t - (W - 1) + j, c]), within each sequence.

    Args:
        x: [T, C].
        weight: [C, 1, W], as checkpoints store it, or [C, W].
        initial_state: [N, W - 1, C], the rows of x before each sequence, oldest first; zeros by default.
            It is not changed.
        cu_seqlens: [N + 1], as for `kda`. By default there is one sequence.
        silu: if false, y is the sum itself.

    Returns:
        y [T, C] and the state [N, W - 1, C] after each sequence, both in the type of x.
    """
    check_float(x=x, weight=weight)
    taps = _taps(weight, initial_state=initial_state)
    (tokens, channels), past = x.shape, len(taps) - 1
    sequences = 1 if cu_seqlens is None else check_offsets(cu_seqlens, tokens, "cu_seqlens")
    if initial_state is not None:
        assert initial_state.shape[0] == sequences, f"initial_state must have {sequences} states"
    y, state = tw.empty_like(x), tw.empty((sequences, past, channels), x.dtype)
    for n in tw.parallel(sequences):
        lo, hi = (0, tokens) if cu_seqlens is None else (cu_seqlens[n], cu_seqlens[n + 1])
        own = state[n]
        own[...] = 0 if initial_state is None else initial_state[n]
        for t in range(lo, min(lo + past, hi)):  # the tokens that see the initial state
            y[t] = _output(taps, [*own, x[t]], silu)
            _shift(own, x[t], own)
        if hi - lo > past:
            for t in tw.parallel(lo + past, hi):
                y[t] = _output(taps, [x[t - past + j] for j in range(past + 1)], silu)
            own[...] = x[hi - past : hi]
    return y, state


@tw.jit(dynamic="t n b b1")
def causal_conv_step(
    x: Annotated[Tensor, "t c"],
    weight: Annotated[Tensor, "c ..."],
    states: Annotated[Tensor, "n past c"],
    slots: Annotated[Tensor, "b ..."],
    *,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
    silu: bool = True,
) -> Tensor:
    """The convolution of `causal_conv` for a few tokens of each request, in place on a pool of states.

    Args:
        x, weight, silu: as for `causal_conv`.
        states: [slots, W - 1, C], with any strides.
        slots, cu_seqlens, accepted: as for `kda_step`, so one set of them serves both pools.

    Returns:
        y [T, C] in the type of x.
    """
    check_float(x=x, weight=weight)
    taps = _taps(weight, states=states)
    requests = Slots.checked(slots, cu_seqlens, accepted, x.shape[0], states, "states")

    def step(t: tw.Int, before: Tensor, after: Tensor) -> Tensor:
        y = _output(taps, [*states[before], x[t]], silu)
        _shift(states[before], x[t], states[after])
        return y

    return requests.map_tokens(step, tw.empty_like(x))
