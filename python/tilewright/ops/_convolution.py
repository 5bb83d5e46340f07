"""A short causal convolution of each channel, whose state is the last few rows of its input."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_offsets, require
from tilewright.ops._precision import working_type
from tilewright.ops._slots import Slots


class _Filter(NamedTuple):
    taps: Tensor  # [W, C], with contiguous rows
    bias: Tensor | None
    silu: bool

    @staticmethod
    def checked(
        x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, **states: Tensor | None
    ) -> "_Filter":
        check_float(x=x, weight=weight, **{} if bias is None else {"bias": bias})
        require(
            weight.ndim > 1 and weight.shape[1:-1] in ((), (1,)) and weight.shape[-1] > 0,
            f"weight must be [C, 1, W] or [C, W] with W at least 1, not {list(weight.shape)}",
        )
        width = weight.shape[-1]
        for name, state in states.items():
            if state is not None:
                check_float(**{name: state})
                rows = state.shape[1]
                require(rows == width - 1, f"{name} must have {width - 1} rows, not {rows}")
        taps = tw.empty((width, len(weight)), working_type(weight))
        for j in range(width):  # a copy of the whole transpose would be folded into each token's loads
            taps[j] = weight[..., j].reshape(-1)
        return _Filter(taps, bias, silu)

    def output(self, window: Iterable[Tensor]) -> Tensor:
        """A token's output, from the W rows that end with its own."""
        first, *rest = (tap * row for tap, row in zip(self.taps, window, strict=True))
        y = sum(rest, first if self.bias is None else first + self.bias)
        return tw.silu(y) if self.silu else y

    def run(self, x: Tensor, y: Tensor, state: Tensor, lo: int | Tensor, hi: tw.Int | Tensor) -> None:
        """Fills y for these tokens of one sequence, and moves its state past them."""
        past = len(self.taps) - 1
        for t in range(lo, min(lo + past, hi)):  # the tokens that see the state
            y[t] = self.output([*state, x[t]])
            _shift(state, x[t], state)
        if hi - lo > past:
            for t in tw.parallel(lo + past, hi):
                y[t] = self.output([x[t - past + j] for j in range(past + 1)])
            state[...] = x[hi - past : hi]


def _shift(before: Tensor, row: Tensor, after: Tensor) -> None:
    """Writes the state that drops the oldest row of `before` and takes in a new one."""
    after[:-1] = before[1:]
    after[-1:] = row


@tw.jit(dynamic="t n n1")
def causal_conv(
    x: Annotated[Tensor, "t c"],
    weight: Annotated[Tensor, "c ..."],
    *,
    bias: Annotated[Tensor, "c"] | None = None,
    initial_state: Annotated[Tensor, "n past c"] | None = None,
    cu_seqlens: Annotated[Tensor, "n1"] | None = None,
    silu: bool = True,
) -> tuple[Tensor, Tensor]:
    """y[t, c] = silu(bias[c] + Σ_j weight[c, j] * x[t - (W - 1) + j, c]), within each sequence.

    Args:
        x: [T, C].
        weight: [C, 1, W], as checkpoints store it, or [C, W].
        bias: [C], or none.
        initial_state: [N, W - 1, C], the rows of x before each sequence, oldest first; zeros by default.
            It is not changed.
        cu_seqlens: [N + 1], as for `kda`. By default there is one sequence.
        silu: if false, y is the sum itself.

    Returns:
        y [T, C] and the state [N, W - 1, C] after each sequence, both in the type of x.
    """
    conv = _Filter.checked(x, weight, bias, silu, initial_state=initial_state)
    (tokens, channels), past = x.shape, len(conv.taps) - 1
    sequences = 1 if cu_seqlens is None else check_offsets(cu_seqlens, tokens, "cu_seqlens")
    if initial_state is not None:
        assert initial_state.shape[0] == sequences, f"initial_state must have {sequences} states"
    y, state = tw.empty_like(x), tw.empty((sequences, past, channels), x.dtype)
    for n in tw.parallel(sequences):
        lo, hi = (0, tokens) if cu_seqlens is None else (cu_seqlens[n], cu_seqlens[n + 1])
        own = state[n]
        own[...] = 0 if initial_state is None else initial_state[n]
        conv.run(x, y, own, lo, hi)
    return y, state


@tw.jit(dynamic="t n b b1")
def causal_conv_step(
    x: Annotated[Tensor, "t c"],
    weight: Annotated[Tensor, "c ..."],
    states: Annotated[Tensor, "n past c"],
    slots: Annotated[Tensor, "b ..."],
    *,
    bias: Annotated[Tensor, "c"] | None = None,
    cu_seqlens: Annotated[Tensor, "b1"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
    silu: bool = True,
) -> Tensor:
    """The convolution of `causal_conv` for a few tokens of each request, in place on a pool of states.

    Args:
        x, weight, bias, silu: as for `causal_conv`.
        states: [slots, W - 1, C], with any strides.
        slots, cu_seqlens, accepted: as for `kda_step`, so one set of them serves both pools.

    Returns:
        y [T, C] in the type of x.
    """
    conv = _Filter.checked(x, weight, bias, silu, states=states)
    requests = Slots.checked(slots, cu_seqlens, accepted, x.shape[0], states, "states")

    def step(t: tw.Int, before: Tensor, after: Tensor) -> Tensor:
        y = conv.output([*states[before], x[t]])
        _shift(states[before], x[t], states[after])
        return y

    return requests.map_tokens(step, tw.empty_like(x))


def convolve_in_pool(
    x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, states: Tensor, requests: Slots
) -> Tensor:
    """For a model's step, whose requests have been checked and may have any number of tokens."""
    conv, y = _Filter.checked(x, weight, bias, silu, states=states), tw.empty_like(x)
    for b in tw.parallel(requests.slots.shape[0]):
        requests.update(b, states, lambda state, lo, hi: conv.run(x, y, state, lo, hi))
    return y
