import copy
import enum
import functools
import pickle
from typing import Annotated, Optional

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, f32, random, wide
from tilewright import Tensor


def test_keywords_and_defaults(jit):
    @jit
    def kernel(x, /, y, scale=2, *, shift=0):
        return (x - y) * scale + shift

    x, y = f32(5), f32(1)
    assert_equal(kernel(x, y), [8])
    assert_equal(kernel(x, scale=2, y=y), [8])
    assert_equal(kernel(x, y, 3, **{"".join(["shi", "ft"]): 1}), [13])
    for args, kwargs, message in [
        ((x,), {}, "missing argument 'y'"),
        ((x, y, 1, 2), {}, "takes 3 positional arguments but got 4"),
        ((x, y), {"y": y}, "multiple values for argument 'y'"),
        ((), {"x": x, "y": y}, "unexpected keyword argument 'x'"),
    ]:
        with pytest.raises(TypeError, match=message):
            kernel(*args, **kwargs)


def test_an_optional_tensor_may_be_none(jit):
    @jit
    def kernel(
        x: Annotated[Tensor, "n"],
        bias: Annotated[Tensor, "n"] | None,
        gain: Optional["Tensor"] = None,
        shift: tw.Float | None = None,
    ):
        for extra in bias, gain, shift:
            x = x if extra is None else x + extra
        return x

    assert_equal(kernel(f32(1), None), [1])
    assert_equal(kernel(f32(1), f32(2), f32(4), 8), [15])
    with pytest.raises(TypeError, match="argument 'x' must be a tensor, not NoneType"):
        kernel(None, None)


def test_a_name_ties_sizes_together(jit):
    def function(q: Annotated[Tensor, "t d"], key: Annotated[Tensor, "s d 2"]):
        return q + 1

    for dynamic in "", "t s d":
        kernel = jit(function, dynamic=dynamic)
        assert kernel(random(3, 4), random(5, 4, 2)).shape == (3, 4)
        with pytest.raises(ValueError, match=r"(?=.*\bkey\b)(?=.*\bq\b)(?=.*\bd\b)(?=.*7).*4"):
            kernel(random(3, 4), random(5, 7, 2))
        with pytest.raises(ValueError, match=r"'key' has shape \(5, 4, 3\), but its axis 2 must be 2"):
            kernel(random(3, 4), random(5, 4, 3))
        with pytest.raises(ValueError, match=r"'q' has shape \(4,\).*\"t d\" needs rank 2"):
            kernel(random(4), random(5, 4, 2))


def test_only_a_static_one_broadcasts(jit):
    @jit(dynamic="m n")
    def kernel(a: Annotated[Tensor, "m"], b: Annotated[Tensor, "n"]):
        return a + b

    assert_equal(kernel(f32(1, 2), f32(3, 4)), [4, 6])
    with pytest.raises(ValueError, match=r"a of shape \(2,\).*b of shape \(1,\).*test_arguments.py"):
        kernel(f32(1, 2), f32(3))


def test_leading_axes(jit):
    traces = []

    @jit(dynamic="...")
    def kernel(x: Annotated[Tensor, "... d"], w: Annotated[Tensor, "d"]):
        traces.append(x.ndim)
        return x * w

    for shape in (5,), (2, 3, 5), (1, 7, 5), (0, 1, 5):
        assert_close(kernel(random(*shape), random(5)), wide(random(*shape)) * random(5))
    assert traces == [1, 3]


def test_annotations_may_be_strings():
    width = 3

    @tw.jit(dynamic="n")
    def kernel(x: "Annotated[Tensor, f'n {width}']", by: "tw.Int", note: "Unimported" = None):  # noqa: F821
        assert isinstance(x.shape[0], tw.Int) and x.shape[1] == width and isinstance(by, tw.Int)
        return x + by

    assert_equal(kernel.interpret(np.zeros((2, 3), np.int8), 4), np.full((2, 3), 4), np.int8)


def test_run_time_scalars_do_not_specialise(jit):
    traces = []

    @jit
    def kernel(x, n: tw.Int, scale: tw.Float):
        traces.append(1)
        return x * scale + n, x.astype(tw.float64) * scale, x[:n], tw.arange(n), n > 2, n * 2

    x = f32(1, 2, 3)
    for n, scale in (0, 0.1), (np.int32(2), 3), (5, np.float32(-1)):
        mixed, precise, *rest = kernel(x, n, scale)
        assert_close(mixed, wide(x) * scale + n)
        assert_equal(precise, wide(x) * scale, np.float64)
        for actual, expected in zip(rest, (x[:n], np.arange(n), n > 2, n * 2), strict=True):
            assert_equal(actual, expected)
    assert traces == [1]
    with pytest.raises(TypeError, match=r"'n' is a tw\.Int.*not float"):
        kernel(x, 1.5, 1)
    with pytest.raises(TypeError, match=r"'scale' is a tw\.Float.*not str"):
        kernel(x, 1, "1")
    with pytest.raises(ValueError, match="'n' does not fit in 64 bits"):
        kernel(x, 2**63, 1)


def test_a_dynamic_size_is_a_weak_scalar(jit):
    @jit(dynamic="n")
    def kernel(x: Annotated[Tensor, "n"]):
        n = x.shape[0]
        assert x.shape == (x + 1).shape and n + 1 != n and n - n == 0
        return (
            x / n,
            x * n**-0.5,
            x * tw.sqrt(n),
            x + (7 - n) % 3,
            tw.where(n == 4, x, -x),
            np.float32(2) * n + x,
        )

    for n in 1, 4:
        x = wide(random(n))
        expected = x / n, x * n**-0.5, x * n**0.5, x + (7 - n) % 3, x if n == 4 else -x, 2 * n + x
        for actual, reference in zip(kernel(random(n)), expected, strict=True):
            assert_close(actual, reference)


@pytest.mark.filterwarnings("ignore:kernel .* specialised")
def test_constants_are_keyed_by_type_and_value():
    seen = []
    colour = enum.Enum("colour", "red green")
    kernel = tw.jit(lambda c: seen.append(c))

    def constants():
        numbers = 1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(1), np.int64(1)
        tuples = (1,), (1.0,), ((1,), 2), ((1, 2),), ()
        others = "".join("ab"), "ab\0", None, np.dtype("f4"), tw.int8, tw.exp, tw.log, *colour, pytest.approx
        return (*numbers, *tuples, *others)

    for c in (*constants(), *constants()):
        kernel.interpret(c)
    assert list(map(repr, seen)) == list(map(repr, constants()))


def test_a_callable_is_kept_alive_by_its_specialisation():
    kernel = tw.jit(lambda x, f: f(x))
    for c in range(5):
        assert_equal(kernel.interpret(f32(1), functools.partial(tw.maximum, c + 1)), [c + 1])


BAD_ARGUMENTS = {
    "complex": (np.zeros(2, np.complex64), TypeError, "has dtype complex64"),
    "uint32": (np.zeros(2, np.uint32), TypeError, "has dtype uint32"),
    "swapped": (np.zeros(2, np.dtype("f4").newbyteorder()), TypeError, "is byte-swapped"),
    "masked": (np.ma.zeros(2), TypeError, "is a masked array"),
    "unaligned": (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "is not aligned"),
    "field": (np.zeros(3, "f4,i1")["f0"], ValueError, "is not aligned"),
    "rank": (np.zeros((1,) * 7), ValueError, "has 7 axes; the limit is 6"),
    "set": ({1.0, 2.0}, TypeError, "is a set"),
}


@pytest.mark.parametrize("case", BAD_ARGUMENTS)
def test_a_bad_argument_is_named(jit, case):
    argument, error, message = BAD_ARGUMENTS[case]
    with pytest.raises(error, match=f"argument 'weights' {message}"):
        jit(lambda weights: weights + 1)(argument)


def test_equal_dtypes_and_subclasses_are_accepted(jit, tmp_path):
    mapped = np.memmap(tmp_path / "data", np.longlong, "w+", shape=2)
    kernel = jit(lambda x: x + 1)
    for x in mapped, pickle.loads(pickle.dumps(np.zeros(2, np.int64))):
        assert_equal(kernel(x), [1, 1], np.int64)


def test_many_arguments(jit):
    names = ", ".join(f"x{i}" for i in range(70))
    assert_equal(jit(eval(f"lambda {names}: sum([{names}])"))(*map(f32, range(70))), [70 * 69 / 2])


@tw.jit
def documented(x):
    """Adds one."""
    return x + 1


def test_a_kernel_behaves_like_its_function():
    assert (documented.__name__, documented.__doc__) == ("documented", "Adds one.")
    assert repr(documented) == "<tilewright kernel documented>"
    assert copy.deepcopy(documented) is documented
