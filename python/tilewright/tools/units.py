"""Figures as people read them."""

from tilewright.tools.machine import Resource


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e6)} us"


def speedup(ratio: float) -> str:
    return f"{_three_digits(ratio)}x"


def rate(per_second: float, resource: Resource) -> str:
    unit = {"memory": "GB/s", "update": "GB/s", "int8": "GOP/s"}.get(resource, "GFLOP/s")
    return f"{_three_digits(per_second / 1e9)} {unit}"


def size(nbytes: float) -> str:
    return _prefixed(nbytes, "B")


def operations(count: float, *, integer: bool = False) -> str:
    return _prefixed(count, "OP" if integer else "FLOP")


def percent(share: float) -> str:
    return f"{share:.{1 if share < 0.0995 else 0}%}"


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def _prefixed(value: float, unit: str) -> str:
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= scale:
            return f"{_three_digits(value / scale)} {prefix}{unit}"
    return f"{value:.0f} {unit}"


def _three_digits(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
