"""A process that serves for months must not grow."""

import contextlib
import mmap
import os
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import random
from tilewright import Tensor

CALLS, WARM_UP = 100_000, 5_000
# The least that malloc can leak is 32 bytes a call, and that Python can, 16.
ALLOWED = 4 * CALLS


@tw.jit(dynamic="t s")
def route(x: Annotated[Tensor, "t d"], rows: Annotated[Tensor, "s"], scale: tw.Float, k=2):
    assert scale > 0, f"{x.shape[0]} rows need a positive scale"
    return tw.topk(x[rows] * scale, k)


@tw.jit(dynamic="t")
def centre(x: Annotated[Tensor, "t d"]):
    y = tw.empty_like(x)
    for half in tw.parallel(2):
        y[half::2] = tw.exp(x[half::2])
    return y - y.mean(axis=0)


def usage():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return np.array([resident, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))])


def growth_over(calls, call):
    before = usage()
    for i in range(calls):
        call(i)
    return usage() - before


def assert_flat(call):
    growth_over(WARM_UP, call)
    growth, descriptors, threads = growth_over(CALLS, call)
    if growth >= ALLOWED:  # Memory that is first touched after the warm-up counts once, but a leak recurs.
        growth = growth_over(CALLS, call)[0]
    assert growth < ALLOWED, f"{call.__name__} grew by {growth} bytes"
    assert descriptors == threads == 0


def serve(convert, period):
    tw.set_num_threads(2)
    x, large = convert(random(50, 8)), convert(random(4096, 32))
    rows, outside = convert(np.arange(50) % 3), convert(np.array([50]))
    mistakes = [
        (IndexError, x, outside, 1),
        (ValueError, x, rows, -1),
        (ValueError, x[0], rows, 1),
        (TypeError, x, rows, "1"),
    ]

    def small_calls(i):
        route(x[: 3 + i % 47], rows[: i % 41], scale=i + 0.5)

    def failing_calls(i):
        error, *arguments = mistakes[i % len(mistakes)]
        with contextlib.suppress(error):
            route(*arguments)
            raise AssertionError(f"mistake {i} was accepted")

    def calls_with_workspace(i):  # one in a period is large enough for threads and pooled memory
        centre(large[: 2 + i % 37 if i % period else 2048 + i % 2000])

    assert centre._prepare(large).estimate(centre._prepare(large).plan()).workspace > 0
    for call in small_calls, failing_calls, calls_with_workspace:
        assert_flat(call)


periods = pytest.mark.parametrize("period", [100, pytest.param(10, marks=pytest.mark.long)])


@periods
def test_memory_stays_flat_with_numpy(python, period):
    python(f"from jit.test_memory import serve; serve(np.asarray, {period})")


@periods
def test_memory_stays_flat_with_pytorch(python, period):
    python(f"import torch; from jit.test_memory import serve; serve(torch.from_numpy, {period})")
