"""Each limit in docs/language.md: a kernel at it works, and one past it is refused."""

import itertools
import runpy

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, f32, random


@pytest.fixture
def define(tmp_path):
    """The function `f` of these lines, in a file, as run-time control flow needs."""
    numbers = itertools.count()

    def load(*lines):
        path = tmp_path / f"kernel{next(numbers)}.py"
        path.write_text("\n".join(["import tilewright as tw", *lines]))
        return runpy.run_path(path)["f"]

    return load


def test_rank(jit):
    kernel = jit(lambda x: x.T + 1)
    x = random(2, 1, 3, 2, 1, 5)
    assert_equal(kernel(x), x.T + 1)
    with pytest.raises(ValueError, match="'x' has 7 axes; the limit is 6"):
        kernel(x[None])
    with pytest.raises(tw.CompileError, match=r"rank 7.* 6"):
        jit(lambda x: tw.stack([x, x]))(x)


def test_elements(jit):
    kernel = jit(lambda x, n: tw.broadcast_to(x, (n, 2))[-1])
    assert_equal(kernel(f32(1, 2), 2**55), [1, 2])
    with pytest.raises(tw.CompileError, match=r"at most 2\*\*56 elements"):
        kernel(f32(1, 2), 2**55 + 1)


def test_an_axis_that_yields_indices():
    x = np.broadcast_to(np.float32(0), 2**31)
    for function in tw.argmax, tw.argsort, lambda x: tw.topk(x, 1), lambda x: tw.searchsorted(x, x[:1]):
        with pytest.raises(tw.CompileError, match="indices are int32, so the limit is 2147483647"):
            tw.jit(lambda x, function=function: function(x))(x)
    with pytest.raises(ValueError, match="indices are int32, so the limit is 2147483647"):
        tw.jit(lambda x: x.argmax(), dynamic="...")(x)


def chain(x, length):
    for _ in iter(range(length)):  # which is unrolled
        x = ~x
    return x


def test_operations():
    x = np.arange(5)
    assert_equal(tw.jit(chain).interpret(x, 19_001), ~x)
    assert "tilewright_kernel" in tw.jit(chain).source(x, 19_001)  # the C++ compiler would take seconds
    with pytest.raises(tw.CompileError, match=r"at most 20000 operations.*test_limits\.py"):
        tw.jit(chain)(x, 10**12)


def test_operations_left_after_inlining():
    @tw.jit
    def power(x):
        for shift in list(range(1001)):
            x = x @ (x + shift)
        return x

    with pytest.raises(tw.CompileError, match=r"at most 1000 different products.*test_limits\.py"):
        power(np.eye(4))


def test_a_long_constant_loop_counts_once(jit):
    @jit
    def count(x):
        for _ in range(30_000):
            x = x + 1
        return x

    assert_equal(count(f32(0, 1)), [30_000, 30_001])


@pytest.mark.parametrize(
    "step", [lambda k: k - k // 2, lambda k: k * k % 1009 + 1, lambda k: (k * 3 + 1) % 61 + min(k, 5)]
)
def test_integer_arithmetic_that_reuses_its_results_is_not_exponential(jit, step):
    def iterate(k: tw.Int):
        for _ in iter(range(40)):
            k = step(k)
        return k

    assert jit(iterate)(10**9) == iterate(10**9)


def test_slices_of_slices_are_not_exponential(jit):
    def iterate(x, k: tw.Int):
        for _ in iter(range(30)):
            x = x[k:]
        return x.sum()

    assert jit(iterate)(np.arange(100), 3) == iterate(np.arange(100), 3)


def test_a_long_chain_of_integer_arithmetic_does_not_overflow_the_stack():
    def iterate(k: tw.Int):
        for _ in iter(range(19_000)):
            k = (k * 3 + 1) % 61
        return k

    assert tw.jit(iterate).interpret(2) == iterate(2)


def nest(*heads):
    return ["def f(x, n: tw.Int):", *(" " * depth + line for depth, line in enumerate([*heads, "x += 1"], 1))]


LOOPS = ["for i in range(n):", "for j in tw.parallel(n - 1):"] * 4
REGIONS = [line for i, loop in enumerate(LOOPS) for line in (loop, *[f"if x[0] > -{i + 1}:"] * 3)]


@pytest.mark.parametrize(
    ("heads", "extra", "message"),
    [
        (LOOPS, "while x[0] < 0:", "loops may be nested at most 8 deep"),
        (REGIONS, "if x[1] > 0:", "loops and branches may be nested at most 32 deep"),
    ],
    ids=["loops", "branches"],
)
def test_nesting(jit, define, heads, extra, message):
    x = f32(0, 1)
    jit(define(*nest(*heads)))(x, 2)
    assert_equal(x, [16, 17])
    with pytest.raises(tw.CompileError, match=rf"{message}.*py:{len(heads) + 3}\)"):
        jit(define(*nest(*heads, extra)))(x, 2)


def test_a_deep_kernel_can_be_defined_again(define):
    lines = ["def f(x, n: tw.Int, mode):", " for _ in range(n):", "  if mode == 0: pass"]
    lines += [f"  elif mode == {i}: x += {i}" for i in range(1, 40)]
    for _ in range(2):  # as when a notebook's cell is run again
        x = f32(0)
        tw.jit(define(*lines)).interpret(x, 2, 39)
        assert_equal(x, [78])


def test_hundreds_of_arguments(jit, define):
    names = [f"x{i}" for i in range(300)]
    kernel = jit(define(f"def f({', '.join(names)}):", f"    return sum([{', '.join(names)}])"))
    assert kernel(*(np.array(i) for i in range(300))) == sum(range(300))


def test_the_operands_of_einsum():
    kernel = tw.jit(lambda x, count: tw.einsum(",".join("i" * count) + "->i", *[x] * count)).interpret
    assert_equal(kernel(f32(2, -1), 64), [2.0**64, 1])
    with pytest.raises(tw.CompileError, match="at most 64 operands"):
        kernel(f32(2, -1), 65)


def test_workspace_beyond_memory(jit):
    @jit
    def median(n: tw.Int):
        return tw.cumsum(tw.arange(n))[n // 2]

    with pytest.raises(MemoryError, match=r"cannot allocate \d+ bytes"):
        median(2**50)
    assert median(10) == 15
