"""tw.random, against Threefry's published answers and a generator on Python's integers."""

import math
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, erf, wide
from tilewright import Tensor

WORD = 2**32
# From the known answers that come with Random123: the key, the counter and the result, each with its second
# word on the left.
KNOWN = [
    (0, 0, 0x99BA4EFE_6B200159),
    (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
    (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
]


def signed(x):
    return (x + 2**63) % 2**64 - 2**63


def threefry(key, counter):
    keys = [key % WORD, key // WORD % WORD]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = counter + keys[0], (counter // WORD + keys[1]) % WORD
    for group in range(1, 6):
        for distance in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = (a + b) % WORD
            b = (b << distance | b >> 32 - distance) % WORD ^ a
        a, b = (a + keys[group % 3]) % WORD, (b + keys[(group + 1) % 3] + group) % WORD
    return b * WORD + a


def stream(seed, offset, *shape):
    return np.array([threefry(seed, offset + i) for i in range(math.prod(shape))], object).reshape(shape)


@tw.jit(dynamic="t n")
def draws(x: Annotated[Tensor, "t n"], seed: tw.Int, offset: tw.Int):
    return (
        tw.random.bits(seed, x.shape, offset=offset),
        tw.random.uniform(seed, x.shape, offset=offset),
        tw.random.normal(seed, x.shape, offset=offset),
        tw.random.integers(seed, x.shape, low=-3, high=7, offset=offset),
    )


def test_the_published_answers(mode):
    run = draws if mode == "compiled" else draws.interpret
    for key, counter, answer in KNOWN:
        assert threefry(key, counter) == answer
        assert run(np.zeros((3, 5)), signed(key), signed(counter))[0][0, 0] == signed(answer)


def normal_from(bits):
    radius = np.sqrt(-2 * np.log(wide((bits >> 33) + 0.5) / 2**31))
    return radius * np.cos(2 * np.pi * wide(bits % WORD) / WORD)


def test_each_item_comes_from_its_own_position(mode):
    seed, offset = -123456789012345, WORD - 50  # the counter carries into its second word
    expected = stream(seed, offset, 5, 37)
    bits, uniform, normal, integers = (draws if mode == "compiled" else draws.interpret)(
        np.zeros((5, 37)), seed, offset
    )
    assert_equal(bits, signed(expected).astype(np.int64), np.int64)
    assert_equal(uniform, wide(expected >> 40) / 2**24, np.float32)
    assert_close(normal, normal_from(expected))
    assert_equal(integers, (expected * 10 >> 64).astype(np.int64) - 3, np.int64)


def test_float64_the_widest_range_and_a_seed_for_each_row():
    @tw.jit
    def kernel(seeds, high: tw.Int):
        return (
            tw.random.uniform(7, 9, tw.float64),
            tw.random.normal(7, 9, tw.float64),
            tw.random.integers(7, 9, low=-1, high=high),
            tw.random.bits(seeds[:, None], (2, 9), offset=-9 * tw.arange(2)[:, None]),
            tw.random.bits(seeds[0]),
        )

    seeds, expected = np.array([7, -8], np.int32), stream(7, 0, 9)
    uniform, normal, integers, rows, scalar = kernel.interpret(seeds, WORD - 1)
    assert_equal(uniform, wide(expected >> 11) / 2**53, np.float64)
    assert_close(normal, normal_from(expected), np.float64)
    assert integers.tolist() == ((expected >> 32) - 1).tolist()
    assert rows.tolist() == [signed(stream(seed, 0, 9)).tolist() for seed in (7, -8)]
    assert scalar == signed(expected[0])
    with pytest.raises(ValueError, match="low must be less than high, but they are -1 and -1"):
        kernel.interpret(seeds, -1)


def test_the_division_of_the_work_changes_nothing(threads):
    threads(1)
    expected = draws(np.zeros((300, 700)), 1, 0)
    threads(3)
    for whole, part in zip(expected, draws(np.zeros((7, 29900)), 1, 700), strict=True):
        assert_equal(part.ravel(), whole[1:].ravel())


def test_the_distributions():
    _, uniform, normal, integers = (x.ravel() for x in draws(np.zeros((400, 500)), 2, 0))
    quantiles, limit = (np.arange(uniform.size) + 0.5) / uniform.size, 1.95 / math.sqrt(uniform.size)
    # Kolmogorov and Smirnov's test, and then the chi-squared test with 9 degrees of freedom, at one in 1,000.
    assert np.abs(np.sort(uniform) - quantiles).max() < limit
    assert np.abs((1 + erf(np.sort(normal) / math.sqrt(2))) / 2 - quantiles).max() < limit
    assert ((np.bincount(integers + 3) - 20000) ** 2 / 20000).sum() < 27.9


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tw.random.uniform(0.5, 3), "random.uniform: the seed must be an integer, not float32"),
        (lambda x: tw.random.bits(0, 3, offset=x), "the offset must be an integer"),
        (lambda x: tw.random.bits(tw.arange(2), 3), "cannot broadcast"),
        (lambda x: tw.random.normal(0, 3, tw.bfloat16), "float32 or float64, not bfloat16"),
        (lambda x: tw.random.integers(0, 3, high=0), "low must be less than high"),
        (lambda x: tw.random.integers(0, 3, high=WORD + 1), "may be at most 4294967296"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(function).interpret(np.zeros(3))
