"""`ops.linear` on weights in each format, against the memory limit and against bfloat16.

python benchmarks/formats.py [FORMAT...] [--tokens N] [--shape N K]

Calls go round several copies of the weights, so that those come from memory.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle
from statistics import median
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import formats
from tilewright.tools import machine
from tilewright.tools.timing import time_calls

_ROTATED_BYTES = 256 << 20


def _filled(shape: tuple[int, ...], dtype: Any, mask: int = 0x33) -> Any:
    """Random bits within `mask`. With this one, they are ordinary numbers in any type."""
    pattern = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8) & mask | 0x20
    count = math.prod(shape) * np.dtype(dtype).itemsize
    data = np.empty(count, np.uint8)
    for start in range(0, count, len(pattern)):
        data[start : start + len(pattern)] = pattern[: count - start]
    return data.view(dtype).reshape(shape)


def _gguf(name: str, n: int, k: int) -> formats.Weight:
    weights, size, _ = formats.GGUF_TYPES[name]
    return formats.gguf(_filled((n, k // weights * size), np.uint8), name)


def _fp8(down: int, across: int, n: int, k: int) -> formats.Weight:
    scales = np.ones((-(-n // down), -(-k // across)), np.float32)
    return formats.fp8(_filled((n, k), tw.float8_e4m3fn), scales)


def _int4(has_zeros: bool, n: int, k: int) -> formats.Weight:
    zeros = np.ones((n, k // 128), np.int8) if has_zeros else None
    return formats.int4(_filled((n, k // 8), np.int32), np.ones((n, k // 128), tw.bfloat16), zeros)


FORMATS: dict[str, Callable[[int, int], Any]] = {
    "mxfp4": lambda n, k: formats.mxfp4(_filled((n, k // 2), np.uint8), np.full((n, k // 32), 120, np.uint8)),
    "nvfp4": lambda n, k: formats.nvfp4(_filled((n, k // 2), np.uint8), _filled((n, k // 16), np.uint8), 2.0),
    "int4": partial(_int4, False),
    "int4-zeros": partial(_int4, True),
    "int8": lambda n, k: formats.int8(_filled((n, k), np.int8), np.ones((n, 1), np.float32)),
    "fp8-128": partial(_fp8, 128, 128),
    "fp8-32": partial(_fp8, 32, 32),
    "fp8-row": partial(_fp8, 1, 1 << 30),
    **{name: partial(_gguf, name) for name in formats.GGUF_TYPES},
}


def _interleaved(name: str, n: int, k: int) -> Any:
    return FORMATS[name](n, k).interleave()


def _rotating(make: Callable[[], Any], x: Any, **options: Any) -> tuple[Callable[[], object], int]:
    """A call on the next copy, and the bytes of one."""
    first = make()
    size = sum(
        getattr(getattr(part, "words", part), "nbytes", 0) for part in getattr(first, "parts", [first])
    )
    copies = cycle([first, *(make() for _ in range(max(_ROTATED_BYTES // size - 1, 1)))])
    tw.ops.linear(x, first, **options)
    return lambda: tw.ops.linear(x, next(copies), **options), size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FORMATS), metavar="FORMAT")
    parser.add_argument("--tokens", type=int, default=1)
    parser.add_argument("--shape", type=int, nargs=2, default=(16384, 7168))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--as-stored", action="store_true", help="do not interleave the weights")
    parser.add_argument("--float-activations", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "kernel 'linear' has been specialised")
    n, k = options.shape
    x = np.random.default_rng(0).standard_normal((options.tokens, k)).astype(tw.bfloat16)
    memory = machine.limit("memory")
    plain, _ = _rotating(partial(_filled, (n, k), tw.bfloat16), x)
    print("| Format | Time | Of the memory limit | Against bfloat16 |\n|---|--:|--:|--:|")
    for name in options.names:
        make = partial(FORMATS[name] if options.as_stored else partial(_interleaved, name), n, k)
        ours, size = _rotating(make, x, quantize_activations=not options.float_activations)
        times = [[time_calls(run)[0] for run in (ours, memory.run, plain)] for _ in range(options.rounds)]
        share = median(size / memory.work * limit / seconds for seconds, limit, _ in times)
        ratio = median(other / seconds for seconds, _, other in times)
        print(
            f"| {name} | {median(t[0] for t in times) * 1e3:.2f} ms | {share:.0%} | {ratio:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
