"""Checks on arguments, with messages that name them."""

from numbers import Integral

import tilewright as tw
from tilewright import Tensor

QUANTIZED = (tw.int8, tw.float8_e4m3fn)
_FLOATS = (tw.bfloat16, tw.float16, tw.float32, tw.float64)


def require(condition: bool | Tensor, message: str) -> None:
    """A ValueError unless it holds, whether that is known now or only when the kernel runs."""
    if condition is False:
        raise ValueError(message)
    assert condition, message


def check_float(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.dtype not in _FLOATS:
            raise TypeError(f"{name} must be bfloat16, float16, float32 or float64, not {x.dtype}")


def check_scaled(x: Tensor, scale: Tensor | None, name: str, scale_name: str) -> None:
    """Floats come alone, and int8 and FP8 with scales."""
    if x.dtype in QUANTIZED and scale is None:
        raise TypeError(f"{name} is {x.dtype}, so it needs {scale_name}")
    if x.dtype not in QUANTIZED and scale is not None:
        raise TypeError(f"{name} is {x.dtype}, but {scale_name} goes with int8 and FP8, and no other")
    check_float(**({name: x} if scale is None else {scale_name: scale}))


def check_integer(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.dtype not in (tw.int32, tw.int64):
            raise TypeError(f"{name} must be int32 or int64, not {x.dtype}")


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a positive integer, not {count!r}")


def check_groups(heads: int | tw.Int, groups: int | tw.Int, name: str, shared: str) -> None:
    if (heads == groups) is not True:
        message = f"{name} has {heads} heads, which {groups} heads of {shared} do not divide"
        require(groups > 0 and heads % groups == 0, message)


def check_items(x: Tensor, bad: Tensor, name: str, rule: str, good: int = -1) -> None:
    """One reduction, in the items' own type. Those below `good`, a value that is never bad, move up by one,
    which leaves the least value to mean that there is none."""
    worst = tw.where(x < good, x + 1, x).max(where=bad)
    least = -(2**31) if x.dtype == tw.int32 else -(2**63)
    assert worst == least, f"{name} holds {tw.where(worst <= good, worst - 1, worst)}, but {rule}"


def check_offsets(offsets: Tensor, tokens: tw.Int, name: str) -> tw.Int:
    """Checks that they rise from 0 to `tokens`, and gives the number of sequences between them."""
    check_integer(**{name: offsets})
    count = offsets.shape[0] - 1
    assert count >= 0, f"{name} must start with 0, but is empty"
    first, last = offsets[0], offsets[count]
    assert (first == 0) & (last == tokens), f"{name} must go from 0 to {tokens}, not {first} to {last}"
    for i in range(count):
        stop = offsets[i + 1]
        assert offsets[i] <= stop <= tokens, f"{name} holds {stop}, but must rise to {tokens}"
    return count


def check_same(shape: tuple[int | tw.Int, ...], other: tuple[int | tw.Int, ...], message: str) -> None:
    for size, other_size in zip((len(shape), *shape), (len(other), *other), strict=True):
        require(size == other_size, message)


def check_unused(missing: str, **options: object) -> None:
    for name, option in options.items():
        if option is not None:
            raise TypeError(f"{name} needs {missing}")
