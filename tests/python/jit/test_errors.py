import math
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import f32, random
from tilewright import Tensor

TABLE = f32(1, 2, 3)


def test_a_shape_mismatch_shows_the_line_and_both_shapes(jit):
    def project(q, k):
        weights = k * 2
        return q @ weights

    with pytest.raises(tw.CompileError) as caught:
        jit(lambda q, k: project(q, k) + 1)(random(3, 128), random(64, 5))
    message, source = str(caught.value).splitlines()
    assert all(part in message for part in ("matmul", "q", "weights", "128", "64"))
    assert message.count(f"test_errors.py:{project.__code__.co_firstlineno + 2}") == 1
    assert source == "    return q @ weights"
    assert caught.traceback[-1].name == "project"


# x is float32 [n, 3], with n dynamic.
MISTAKES = [
    (lambda x: x + x[:, :2], r"cannot broadcast.*\(n, 3\).*\(n, 2\)"),
    (lambda x: x.sum(axis=2), "axis 2 is out of range"),
    (lambda x: x.sum(axis="1"), "an axis must be a constant integer"),
    (lambda x: x.sum(where=x), "where= must be bool"),
    (lambda x: x[:, 3], "3"),
    (lambda x: x[0, 0, 0], "too many"),
    (lambda x: x[:, ::0], "step"),
    (lambda x: x[0].reshape(2, 2), r"reshape.*\(2, 2\)"),
    (lambda x: x[None, None, None, None, None], "rank 7"),
    (lambda x: x & x, "integers"),
    (lambda x: x.bitcast(tw.int8), "32 bits"),
    (lambda x: x.astype(np.complex64), "not an element type"),
    (lambda x: x + "1", "must be a tensor, an int or a float"),
    (lambda x: x[:, :0].max(axis=1), "max"),
    (lambda x: tw.einsum("ij,jk", x), "2 terms"),
    (lambda x: tw.concatenate([x, x[0]]), "rank"),
    (lambda x: tw.topk(x, x.shape[0]), "k must be a constant integer, not n"),
    (lambda x: tw.gelu(x, approximate="fast"), "tanh"),
    (lambda x: x if x.sum(0) > 0 else -x, "must be a scalar.*tw.where"),
    (lambda x: max(x[0], 0), "tw.maximum"),
    (lambda x: x * len(range(x.shape[0])), "range with run-time bounds"),
    (lambda x: x * [1, 2][x.shape[0]], "n is a run-time value.*list's index"),
    (lambda x: x * int(x[0, 0]), "astype"),
    (lambda x: x / math.sqrt(x.shape[0]), "tw.sqrt"),
    (lambda x: x * x.sum().item(), "run-time value"),
    (lambda x: tw.stack(list(x)), "first axis of static size"),
    (lambda x: np.exp(x), "NumPy cannot read"),
    (lambda x: np.sum(x), "NumPy's sum"),
    (lambda x: x[x.max(0)], "integer"),
    (lambda x: x[x[:, 0] > 0], "bool"),
    (lambda x: x[: x.argmax(0)], "a slice's bound must be an integer or an integer scalar"),
    (lambda x: tw.searchsorted(x[0], x, side="middle"), "middle"),
    (lambda x: x[[0, 1]], "an index must be an integer"),
    (lambda x: x + TABLE, "capture an array.*pass it as an argument"),
    (lambda x: TABLE * x, "capture an array"),
    (lambda x: [x, {x.ndim}], r"cannot return this as result\[1\].*not a set"),
    (lambda x: "x", "cannot return this: .*not 'x'"),
]


@pytest.mark.parametrize(("function", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained_at_its_line(function, message):
    function.__annotations__ = {"x": Annotated[Tensor, "n 3"]}
    with pytest.raises(tw.CompileError, match=message) as caught:
        tw.jit(function, dynamic="n").interpret(random(4, 3))
    assert f"test_errors.py:{function.__code__.co_firstlineno})\n    (lambda x: " in str(caught.value)


def annotated(annotation):
    def function(x):
        return x

    function.__annotations__ = {"x": annotation}
    return function


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (annotated(Annotated[Tensor, "t d"]), {"dynamic": "t s"}, "dynamic= names the dimension 's'.*d, t"),
        (annotated(Annotated[Tensor, "t d"]), {"tiles": {"s": 4}}, "tiles= names the dimension 's'"),
        (
            annotated(Annotated[Tensor, "t"]),
            {"tiles": {"t": 1.5}},
            "tile size of 't' must be a constant integer",
        ),
        (annotated(Annotated[Tensor, "t, d"]), {}, "names and numbers"),
        (annotated(Annotated[Tensor, "... t ..."]), {}, r"at most one \.\.\."),
        (annotated(Annotated[Tensor, "t"] | int), {}, "union only with None"),
        (annotated("Annotated[Missing, 't']"), {}, "cannot be evaluated.*Missing"),
        (annotated(Annotated[Tensor, f"t {2**64}"]), {}, "a size of more than 18 digits"),
        (annotated("(s := '(s := %r) %% s') % s"), {}, "stands for itself"),
        (lambda *xs: xs, {}, r"cannot take \*xs"),
    ],
)
def test_a_bad_definition_is_refused_at_once(function, options, message):
    with pytest.raises(tw.CompileError, match=message + r".*test_errors\.py"):
        tw.jit(function, **options)


def test_operations_need_a_kernel():
    with pytest.raises(tw.CompileError, match="only inside a kernel"):
        tw.exp(f32(1))


def test_a_tensor_cannot_outlive_its_kernel():
    kept = []
    tw.jit(lambda x: kept.append(x)).interpret(f32(1))
    with pytest.raises(tw.CompileError, match="finished"):
        tw.jit(lambda x: x + kept[0]).interpret(f32(1))


def test_the_users_own_exception_passes_through_and_the_kernel_survives():
    kernel = tw.jit(lambda x, n: x * (6 // n))
    with pytest.raises(ZeroDivisionError):
        kernel.interpret(f32(1), 0)
    assert kernel.interpret(f32(1), 2) == 3


def test_an_allocation_that_cannot_be_met(jit):
    @jit
    def kernel(n: tw.Int):
        return tw.zeros((n, 1024))

    with pytest.raises(MemoryError, match="result"):
        kernel(1 << 40)
    with pytest.raises(ValueError, match="too many"):
        kernel(1 << 62)
    with pytest.raises(ValueError, match="negative"):
        kernel(-1)
    assert kernel(2).shape == (2, 1024)


def test_a_bad_thread_count():
    with pytest.raises(ValueError, match="0"):
        tw.set_num_threads(0)


def test_an_unknown_target(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "z80")
    with pytest.raises(ValueError, match="TILEWRIGHT_TARGET is 'z80'"):
        tw.jit(lambda x: x + 1)(f32(1))
