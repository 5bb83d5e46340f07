"""tw.reduce and tw.scan."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, random, wide
from tilewright import Tensor


def compose(earlier, later):
    """Of maps h -> a * h + b. It is not commutative."""
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def recurrence(a, b, axis):
    a, b = (np.moveaxis(wide(x), axis, 0) for x in np.broadcast_arrays(a, b))
    states = b.copy()
    for i in range(1, len(b)):
        states[i] += a[i] * states[i - 1]
    return np.moveaxis(states, 0, axis)


def test_a_linear_recurrence_of_any_length(jit, mode):
    @jit(dynamic="n")
    def kernel(a: Annotated[Tensor, "n"], b: Annotated[Tensor, "n"]):
        return tw.scan(compose, (a, b))[1], tw.reduce(compose, (a, b), initial=(1, 0))[1]

    for n in (0, 1, 2, 64, 65, 1000, *[70_001] * (mode == "compiled")):
        a, b = 1 - abs(random(n)) / 50, random(n, seed=1)
        expected = recurrence(a, b, 0)
        states, last = kernel(a, b)
        assert_close(states, expected)
        assert last == pytest.approx(expected[-1] if n else 0, abs=1e-5 * abs(expected).max(initial=0))


@pytest.mark.parametrize(("shape", "axis"), [((3, 70, 5), 1), ((9, 300), 0)])
def test_other_axes_narrow_types_and_parts_that_broadcast(jit, shape, axis):
    @jit
    def kernel(a, b):
        return tw.scan(compose, (a, b), axis)[1], tw.reduce(compose, (a, b), axis, keepdims=True)[1]

    a, b = (random(*shape[:-1], 1) / 2).astype(bfloat16), random(*shape, dtype=bfloat16, seed=1)
    states, last = kernel(a, b)
    assert_close(states, recurrence(a, b, axis))
    assert_close(last, recurrence(a, b, axis).take([-1], axis))


class Best(NamedTuple):
    value: Tensor
    position: Tensor


def test_named_tuples_single_tensors_and_matrices():
    def better(a, b):
        return Best(tw.maximum(a.value, b.value), tw.where(b.value > a.value, b.position, a.position))

    @tw.jit
    def kernel(x, matrices):
        best = tw.reduce(better, Best(x, tw.arange(len(x))))
        return best.position, tw.scan(lambda a, b: a ^ b, x), tw.reduce(tw.matmul, matrices, axis=0)

    x = np.random.default_rng(0).integers(0, 50, 777)
    matrices = np.linalg.qr(random(37, 3, 3))[0]
    position, parity, product = kernel(x, matrices)
    assert position == x.argmax()
    assert_equal(parity, np.bitwise_xor.accumulate(x))
    assert_close(product, np.linalg.multi_dot(wide(matrices)))


def test_run_time_lengths_must_agree():
    with pytest.raises(ValueError, match=r"cannot broadcast .*\(7,\).*\(5,\)"):
        tw.jit(lambda a, b: tw.scan(lambda p, q: q, (a, b)), dynamic="...").interpret(random(5), random(7))


def test_an_empty_axis():
    @tw.jit(dynamic="n")
    def total(x: Annotated[Tensor, "n"]):
        return tw.reduce(lambda a, b: a + b, x)

    with pytest.raises(ValueError, match="the axis is empty, and there is no initial="):
        total.interpret(random(0))
    kernel = tw.jit(lambda x: (tw.scan(tw.maximum, x), tw.reduce(tw.maximum, x, initial=-7)))
    running, peak = kernel.interpret(random(2, 0))
    assert running.shape == (2, 0)
    assert_equal(peak, [-7, -7])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tw.scan(x, tw.maximum), "the function comes first"),
        (lambda x: tw.scan(compose, (x, x[0])), "tensors of one rank"),
        (lambda x: tw.scan(tw.maximum, x, 2), "with an axis 2"),
        (lambda x: tw.scan(compose, (x, x[:, 1:])), "differ along axis -1"),
        (lambda x: tw.reduce(lambda a, b: a[0], (x, x)), "takes 2 tensors, but gives 1"),
        (lambda x: tw.reduce(tw.maximum, tw.arange(4), initial=0.5), "the function gives integers"),
        (lambda x: tw.reduce(compose, (x, x), initial=0), "initial has 1 items for 2 tensors"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(body)(random(3, 4))
