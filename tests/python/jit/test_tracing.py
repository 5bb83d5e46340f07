import gc
import sys
import types
import warnings
import weakref
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, f32, random
from tilewright import Tensor

SCALE = 2
settings = types.SimpleNamespace(shift=0)


def helper(x):
    return x * SCALE + settings.shift


def test_a_factory_captures_each_value(jit):
    def factory(c):
        return jit(lambda x: x * c)

    assert_equal(factory(2)(f32(1, 3)), [2, 6])
    assert_equal(factory(3)(f32(1, 3)), [3, 9])


def test_rebinding_what_a_kernel_reads_traces_it_again(jit, monkeypatch):
    offset = 0
    kernel = jit(lambda x: helper(x) + offset)
    assert_equal(kernel(f32(1)), [2])
    offset = 10
    assert_equal(kernel(f32(1)), [12])
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert_equal(kernel(f32(1)), [13])
    monkeypatch.setattr(settings, "shift", 100)
    assert_equal(kernel(f32(1)), [113])
    monkeypatch.setitem(globals(), "helper", tw.relu)
    assert_equal(kernel(f32(1)), [11])


def test_guards_follow_inlined_kernels_and_callable_arguments(monkeypatch):
    inner = tw.jit(helper)
    nested, applied = tw.jit(lambda x: inner(x)), tw.jit(lambda x, f: f(x))
    for scale in 2, 5:
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_equal(nested.interpret(f32(1)), [scale])
        assert_equal(applied.interpret(f32(1), helper), [scale])


def test_one_trace_serves_every_length(jit):
    traces = []

    @jit(dynamic="m n")
    def kernel(x: Annotated[Tensor, "m n"]):
        traces.append(1)
        return x.sum(1)

    for n in range(101):
        assert_equal(kernel(np.ones((n % 3, n), np.float32)), [n] * (n % 3))
    assert traces == [1]


def named(x: Annotated[Tensor, "batch tokens"], eps=0.0):
    return x + eps


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda i: (random(2, i),), "dimension 'tokens' keeps changing: list it in dynamic="),
        (lambda i: (random(2, 2), i / 2), "argument 'eps' keeps changing.*tw.Float"),
    ],
)
def test_repeated_recompilation_warns_once(arguments, message):
    kernel = tw.jit(named)
    with warnings.catch_warnings(action="error"):
        for i in range(8):
            kernel.interpret(*arguments(i))
    with pytest.warns(RuntimeWarning, match=message) as caught:
        for i in range(8, 20):
            kernel.interpret(*arguments(i))
    assert [warning.filename for warning in caught] == [__file__]


@tw.jit
def dot(a: Annotated[Tensor, "n"], b: Annotated[Tensor, "n"], scale: tw.Float = 1.0):
    return (a * b).sum() * scale


def test_a_kernel_in_a_kernel_is_inlined(jit):
    identity, constant = tw.jit(lambda x: x), tw.jit(lambda: tw.ones(2))

    @jit
    def kernel(x):
        unaliased = identity(x)
        unaliased += constant()
        return dot(x, b=unaliased, scale=2)

    x = f32(1, 2)
    assert_equal(kernel(x), 16)
    assert_equal(x, [1, 2])


def test_an_inlined_kernels_annotations_are_checked(jit):
    def outer(x: Annotated[Tensor, "i"], y: Annotated[Tensor, "j"]):
        return dot(x, y)

    message = r"dot: argument 'b' has shape \(1,\), but its axis 0 must be 2"
    with pytest.raises(tw.CompileError, match=message):
        jit(outer)(f32(1, 2), f32(1))
    with pytest.raises(ValueError, match=message):
        jit(outer, dynamic="i j")(f32(1, 2), f32(1))
    with pytest.raises(tw.CompileError, match=r"dot: argument 'a' has shape \(1, 1\).*rank 1"):
        jit(lambda x: dot(x[None], x))(f32(1))


def test_hints_do_not_change_the_meaning(jit):
    def function(x: Annotated[Tensor, "m n"]):
        with tw.label('a "name" */ \\\n#error'):
            return x.sum(1), x.T @ x

    x = random(29, 45, dtype=np.int8)
    for tiles in {"m": 1, "n": 7}, {"n": 4096}:
        total, gram = jit(function, tiles=tiles)(x)
        assert_equal(total, x.sum(1))
        assert_equal(gram, x.T.astype(int) @ x)


def test_names_that_mean_something_in_cpp(jit):
    def kernel(double: Annotated[Tensor, "new"], données, tl):
        int = double + données
        return int * tl

    kernel.__name__ = "main(); //\n"
    assert_equal(jit(kernel, dynamic="new")(f32(1), f32(2), f32(3)), [9])


def test_the_source_has_the_users_names():
    @tw.jit
    def kernel(queries, keys):
        similarity = queries @ keys.T
        return tw.softmax(similarity)

    arguments = random(40, 8), random(50, 8)
    source = kernel.source(*arguments)
    assert all(name in source for name in ("queries", "keys", "similarity"))
    assert "#include <" not in source
    steps = kernel._prepare(*arguments).passes()
    assert len(steps) > 1 and all(name and "queries" in text for name, text in steps)


def test_code_does_not_grow_with_the_tile():
    def function(x: Annotated[Tensor, "m n"]):
        return tw.exp(x).sum(0)

    x = np.zeros((4, 1 << 22), np.float32)  # so wide that neither tile size calls for splitting the sum
    small, large = (len(tw.jit(function, tiles={"n": n}).source(x)) for n in (16, 4096))
    assert large < 2 * small


def test_a_kernel_in_a_cycle_is_collected():
    def make():
        def function(x):
            return x + (kernel is not None)

        kernel = tw.jit(function)
        kernel.interpret(f32(1))
        return weakref.ref(kernel)

    reference = make()
    gc.collect()
    assert reference() is None


def test_calls_leak_no_references(jit):
    kernel = jit(lambda x, c: tw.topk(x * c, 1))
    x, c = f32(1, 2), 1234.5
    kernel(x, c)
    watched = x, c, x.dtype, type(kernel(x, c))
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        kernel(x, c=c)
    assert list(map(sys.getrefcount, watched)) == before
