"""A call between kernels means the same whether it is traced in place or kept as a call."""

import os
import random
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close
from tilewright import Tensor
from tilewright.language import calls

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def keep_short_calls(monkeypatch):
    monkeypatch.setattr(calls, "LEAST_OPERATIONS", 0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def kept(function, *arguments):
    """How many calls the IR has."""
    return tw.jit(function)._trace(*arguments).tensor_ir().count("call ")


@tw.jit
def layer(x, p):
    return x + tw.tanh(x @ p["up"]) @ p["down"]


def test_a_repeated_call_is_traced_twice_and_serves_every_size(jit):
    def model(x: Annotated[Tensor, "t d"], layers):
        for p in layers:
            x = layer(x, p)
        return x

    layers = [{"up": normal(8, 12) / 3, "down": normal(12, 8) / 3} for _ in range(5)]
    kernel = jit(model, dynamic="t")
    for x in normal(1, 8), normal(37, 8):
        expected = x.astype(np.float64)
        for p in layers:
            expected = expected + np.tanh(expected @ p["up"]) @ p["down"]
        assert_close(kernel(x, layers), expected)
    text = tw.jit(model)._trace(x, layers).tensor_ir()
    assert (text.count("contract"), text.count("define layer"), text.count("call layer")) == (4, 1, 4)


def test_calls_stay_under_the_limits_that_their_copies_would_pass():
    @tw.jit
    def long(x):
        for _ in [None] * 400:
            x = x + 1
        return x / x.sum()

    def model(x):
        for _ in [None] * 61:
            x = long(x)
        return x

    x = expected = np.arange(4.0)
    for _ in range(61):
        expected = (expected + 400) / (expected + 400).sum()
    assert_close(tw.jit(model).interpret(x), expected, np.float64)


def test_calls_that_multiply_are_refused():
    def twice(inner):
        return tw.jit(lambda x: inner(inner(inner(inner(inner(inner(inner(inner(x)))))))))

    kernel = tw.jit(lambda x: x + 1)
    for _ in range(12):
        kernel = twice(kernel)
    with pytest.raises(tw.CompileError, match=r"at most \d+ operations"):
        kernel.interpret(np.zeros(1))


def test_views_and_writes_reach_the_callers_tensors(jit):
    @tw.jit
    def append(cache, row, at: tw.Int):
        cache[at] += row
        row *= 2
        return cache.sum()

    def model(caches, rows):
        rows = rows + 1
        totals = [append(caches[i].T, rows[::-1, i], i) for i in [0, 1, 2]]
        return tw.stack(totals), rows

    caches, rows = normal(3, 5, 4), normal(5, 3)
    expected = caches.astype(np.float64)
    for i in range(3):
        expected[i, :, i] += rows[::-1, i] + 1
    assert kept(model, caches, rows) == 2
    totals, doubled = jit(model)(caches, rows)
    assert_close(caches, expected)
    assert_close(totals, expected.sum(axis=(1, 2)))
    assert_close(doubled, 2 * (rows + 1))


def test_an_argument_that_is_passed_twice_is_one_tensor(jit):
    @tw.jit
    def shift(target, source):
        target[1:] = source[:-1]

    def model(a, b):
        shift(a, b)
        shift(b, a)
        shift(a, a)

    a, b = np.arange(5.0), np.arange(10.0, 15.0)
    jit(model)(a, b)
    assert (a.tolist(), b.tolist()) == ([0, 0, 10, 11, 12], [10, 0, 10, 11, 12])


def test_a_failure_within_a_call_has_its_message(jit):
    @tw.jit
    def pick(x, rows):
        return x[rows]

    kernel = jit(lambda x, first, second: pick(x, first) + pick(x, second))
    with pytest.raises(IndexError, match="7"):
        kernel(np.arange(3.0), np.array([1]), np.array([7]))


def test_an_element_is_read_again_by_each_call(jit):
    def model(at, x):
        @tw.jit
        def advance(at, x):
            value = x[at[0]]
            at[0] += 1
            return value

        return x[at[0]] + advance(at, x) + advance(at, x) + advance(at, x) + x[at[0]]

    assert jit(model)(np.array([0]), np.array([1.0, 10, 100, 1000])) == 1112


def test_calls_in_loops_and_branches(jit):
    step = tw.jit(lambda x: x * 2 + 1)

    def model(x, n: tw.Int):
        for i in range(n):
            if i % 2 == 0:
                x = step(step(x))
            x = step(x)
        return step(step(x))

    assert jit(model)(np.zeros(2), 3).tolist() == [2**9 - 1] * 2


class Box:
    value = 1


def by_closure(x):
    for scale in [1, 2, 3, 4]:
        if scale == 1:
            times = tw.jit(lambda x: x * scale)  # noqa: B023
        x = times(x)
    return x


def by_attribute(x):
    box = Box()
    times = tw.jit(lambda x: x * box.value)
    for box.value in [1, 1, 1, 2, 3, 4]:
        x = times(x)
    return x


def by_environment(x):
    times = tw.jit(lambda x: x * int(os.environ["TILEWRIGHT_TEST_SCALE"]))
    for scale in "111234":
        os.environ["TILEWRIGHT_TEST_SCALE"] = scale
        x = times(x)
    del os.environ["TILEWRIGHT_TEST_SCALE"]
    return x


def by_own_counter(x):
    seen = []

    @tw.jit
    def times(x):
        seen.append(None)
        return x * len(seen)

    return times(times(times(times(x))))


def by_iterator(x):
    scales = iter([1, 2, 3, 4])
    times = tw.jit(lambda x: x * next(scales))
    return times(times(times(times(x))))


def by_captured_tensor(x):
    scale = tw.zeros(1)
    times = tw.jit(lambda x: x * scale)
    for _ in [None] * 4:
        scale += 1
        x = times(x)
    return x


def by_container(x):
    @tw.jit
    def times(state, scale: tw.Int):
        state["x"] = state["x"] * scale

    state = {"x": x}
    for scale in [1, 2, 3, 4]:
        times(state, scale)
    return state["x"]


def by_constant_index(x):
    @tw.jit
    def times(x, i: tw.Int):
        return x * [1, 2, 3, 4][i]

    return times(times(times(times(x, 0), 1), 2), 3)


@pytest.mark.parametrize(
    "model",
    [
        by_closure,
        by_attribute,
        by_environment,
        by_own_counter,
        by_iterator,
        by_captured_tensor,
        by_container,
        by_constant_index,
    ],
)
def test_each_call_sees_the_python_state_of_its_time(model):
    assert tw.jit(model).interpret(np.ones(1, np.float32)) == 24


def test_each_call_draws_from_a_generator():
    def model(x):
        rng = random.Random(1)
        plus = tw.jit(lambda x: x + rng.random())
        return plus(plus(plus(x)))

    rng = random.Random(1)
    assert_close(
        tw.jit(model).interpret(np.zeros(1)), np.array([sum(rng.random() for _ in range(3))]), np.float64
    )


def test_a_call_keeps_the_label_around_it():
    def model(x, layers):
        for i, p in enumerate(layers):
            with tw.label(f"layer {i}"):
                x = layer(x, p)
        return x

    arguments = normal(64, 256), [{"up": normal(256, 256), "down": normal(256, 256)} for _ in range(3)]
    assert kept(model, *arguments) == 2
    assert all(f"layer {i}" in str(tw.jit(model).explain(*arguments)) for i in range(3))
