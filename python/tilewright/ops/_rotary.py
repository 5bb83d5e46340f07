"""Rotary position embedding, with YaRN's extension to long contexts."""

import math
from typing import Annotated, Literal, NamedTuple, TypeAlias, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float
from tilewright.ops._precision import working_type

Layout: TypeAlias = Literal["interleaved", "half"]


@tw.jit(dynamic="t ...")
def rope(
    x: Annotated[Tensor, "... d"],
    positions: Annotated[Tensor, "t"],
    frequencies: Annotated[Tensor, "f"],
    *,
    layout: Layout,
) -> Tensor:
    """Rotate pair i of each token's channels by φ = position * frequencies[i].

        (a, b) → (a cos φ - b sin φ, a sin φ + b cos φ)

    x is [T, ..., D], positions [T] and frequencies [F]. Pair i is channels (2i, 2i + 1) if `layout` is
    "interleaved", and (i, i + F) if it is "half". Channels from 2F on are unchanged. The result has the shape
    and type of x.
    """
    check_float(x=x)
    pairs = frequencies.shape[0]
    if x.ndim < 2 or x.shape[-1] < 2 * pairs:
        raise ValueError(f"x must be [T, ..., D] with D at least {2 * pairs} for {pairs} frequencies: {x!r}")
    if layout not in ("interleaved", "half"):
        raise ValueError(f'the RoPE layout must be "interleaved" or "half", not {layout!r}')
    positions = tw.broadcast_to(positions, x.shape[:1])

    # Whole rotations go in float64: in float32, an angle at position 100,000 is off by 0.004.
    turns = positions[:, None] * (frequencies.astype(tw.float64) / math.tau)
    angle = tw.expand_dims((turns - tw.round(turns)) * math.tau, tuple(range(1, x.ndim - 1)))
    cos, sin = tw.cos(angle.astype(working_type(x))), tw.sin(angle.astype(working_type(x)))

    head, tail = x[..., : 2 * pairs], x[..., 2 * pairs :]
    a, b = tw.split(head, 2, axis=-1) if layout == "half" else (head[..., 0::2], head[..., 1::2])
    turned = tw.stack([a * cos - b * sin, a * sin + b * cos], axis=-2 if layout == "half" else -1)
    return tw.concatenate([turned.reshape(head.shape).astype(x.dtype), tail], axis=-1)


class Rotation(NamedTuple):
    """A model's RoPE, or none. YaRN multiplies its cosines and sines by a gain."""

    frequencies: Tensor | None
    gain: float
    layout: Layout

    def apply(self, x: Tensor, positions: Tensor) -> Tensor:
        if self.frequencies is None:
            return x
        if self.gain != 1:
            head, tail = tw.split(x, [2 * len(self.frequencies)], axis=-1)
            x = tw.concatenate([head * self.gain, tail], axis=-1) if tail.shape[-1] else head * self.gain
        return cast(Tensor, rope(x, positions, self.frequencies, layout=self.layout))


@tw.jit
def rope_frequencies(
    size: int,
    theta: float = 10000.0,
    *,
    factor: float = 1.0,
    original_length: int = 4096,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
) -> Tensor:
    """The float64 frequencies [size / 2] that rotate `size` channels: theta^(-2i / size).

    With a `factor`, YaRN divides by it the frequencies of the pairs that rotate fewer than `beta_slow` times
    in `original_length` tokens, keeps those that rotate more than `beta_fast` times, and blends the rest.
    """
    if size < 2 or size % 2:
        raise ValueError(f"size must be even and positive, not {size}")
    if theta <= 1 or min(factor, original_length, beta_fast, beta_slow) <= 0:
        raise ValueError("theta must exceed 1, and factor, original_length and the betas must be positive")

    def pair_that_turns(times: float) -> float:
        return size / 2 * math.log(original_length / (math.tau * times), theta)

    first = max(math.floor(pair_that_turns(beta_fast)), 0)
    last = min(math.ceil(pair_that_turns(beta_slow)), size - 1)
    pair = tw.arange(size // 2, dtype=tw.float64)
    ramp = tw.clip((pair - first) / max(last - first, 1), 0, 1)
    return tw.exp(pair * (-2 * math.log(theta) / size)) * (1 - ramp + ramp / factor)


def yarn_softmax_scale(head_size: int, factor: float = 1.0) -> float:
    """(1 + 0.1 ln factor)² / sqrt(head_size): the `scale` of attention whose context YaRN has stretched."""
    return (1 + 0.1 * math.log(max(factor, 1))) ** 2 / math.sqrt(head_size)
