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


def _three_digits(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
