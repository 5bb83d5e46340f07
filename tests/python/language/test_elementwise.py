import numpy as np
import pytest

import tilewright as tw
from language_tables import FUNCTIONS
from support import FLOATS, INTEGERS, assert_close, assert_equal, erf, f32, random, type_name, wide


def apply_all(jit, operands):
    """Each function of the table, on its own pair of rows of `operands`."""
    calls = [(getattr(tw, function.name), function.arity) for function in FUNCTIONS]
    kernel = jit(lambda x: tuple(f(*x[i, :arity]) for i, (f, arity) in enumerate(calls)))
    for function, x, actual in zip(FUNCTIONS, operands, kernel(operands), strict=True):
        yield function, actual, function.reference(*wide(x[: function.arity]))


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_every_function_of_floats(jit, dtype):
    x = 3 * random(2, 185) * (random(2, 185, seed=1) > -1)
    operands = np.stack([function.fold(x) for function in FUNCTIONS]).astype(dtype)
    computed = np.float64 if dtype == np.float64 else np.float32
    for function, actual, expected in apply_all(jit, operands):
        if function.result == "Real":
            assert_close(actual, expected, computed)
        else:
            assert_equal(actual, expected, np.bool_ if function.result == "Bool" else computed)


def test_every_function_at_extreme_arguments(jit):
    x = f32(-np.inf, -1e30, -200, -80, -1, -1e-20, 0, 1e-20, 80, 200, 1e30, np.inf, np.nan)
    pairs = np.reshape(np.meshgrid(x, x), (2, -1))
    for function, actual, expected in apply_all(jit, np.stack([pairs] * len(FUNCTIONS))):
        with np.errstate(over="ignore"):
            expected = expected.astype("f")
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37, err_msg=function.name)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.bool_], ids=type_name)
def test_every_function_of_integers(dtype):
    operands = np.stack([random(2, 40, dtype=dtype)] * len(FUNCTIONS))
    for function, actual, expected in apply_all(lambda f: tw.jit(f).interpret, operands):
        assert actual.dtype == {"Real": np.float32, "Exact": dtype, "Bool": np.bool_}[function.result]
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37, err_msg=function.name)


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_gelu(jit, dtype):
    x = (3 * random(5, 37)).astype(dtype)
    expected = wide(x) * (1 + erf(wide(x) / np.sqrt(2))) / 2
    assert_close(jit(lambda x: tw.gelu(x))(x), expected, np.float64 if dtype == np.float64 else np.float32)


def test_gelu_has_a_tanh_approximation(jit):
    x = wide(3 * random(50))
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert_close(jit(lambda x: tw.gelu(x, approximate="tanh"))(x.astype(np.float32)), expected)


def test_round_takes_halves_to_even(jit):
    assert_equal(
        jit(lambda x: tw.round(x))(f32(-2.5, -0.5, 0.5, 1.5, 2.5, 8388609)), [-2, 0, 0, 2, 2, 8388609]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=type_name)
def test_float_operators_broadcast(jit, dtype):
    def formulas(a, b):
        both = a + b, a - b, a * b, a / b, a // b, a % b, abs(a) ** b
        return (
            *both,
            -a,
            +a,
            a**2,
            a**3,
            b**-1,
            abs(a) ** 0.5,
            2 + a,
            2 - a,
            2 * a,
            2 / b,
            7 // b,
            7 % b,
            2**a,
        )

    a, b = random(3, 1, 19, dtype=dtype), np.array([[-2], [-0.75], [0.5], [1.25]], dtype)
    for actual, expected in zip(jit(formulas)(a, b), formulas(wide(a), wide(b)), strict=True):
        assert_close(actual, expected, dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=type_name)
def test_integer_operators_wrap_as_numpys_do(jit, dtype):
    def formulas(a, b):
        n = b & 7
        arithmetic = a + b, a - b, a * b, a // (b | 1), a % (b | 1), -a, abs(a), a**2, a**n
        return (*arithmetic, a & b, a | b, a ^ b, ~a, a << n, a >> n, 1 << n, 100 >> n, 5 & a, 5 | a, 5 ^ a)

    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 77), dtype, endpoint=True)
    for actual, expected in zip(jit(formulas)(a, b), formulas(a, b), strict=True):
        assert_equal(actual, expected, dtype)


def test_shifts_past_the_width_are_numpys(jit):
    a, n = np.array([1, -8, 77, -1], np.int32), np.array([32, 33, 64, 31], np.int32)
    left, right = jit(lambda a, n: (a << n, a >> n))(a, n)
    assert_equal(left, a << n)
    assert_equal(right, a >> n)


def test_division_is_pythons(jit):
    divide = jit(lambda a, b: (a // b, a % b, a // 4, a % 4, a // -4, a % -4))
    a, b = np.array([-9, 9, -9, -8], np.int32), np.array([4, -4, -4, 4], np.int32)
    expected = [[-3, -3, 2, -2], [3, -3, -1, 0], a // 4, a % 4, a // -4, a % -4]
    for actual, reference in zip(divide(a, b), expected, strict=True):
        assert_equal(actual, reference, np.int32)


@pytest.mark.parametrize("dtype", [np.int32, np.int64], ids=type_name)
def test_division_raises_no_signal(jit, dtype):
    least = np.iinfo(dtype).min
    divide = jit(lambda a, b: (a // b, a % b, a // 0))
    quotient, remainder, by_constant = divide(np.array([7, 0, least], dtype), np.array([0, 0, -1], dtype))
    assert_equal(quotient, [0, 0, least])
    assert_equal(remainder, [0, 0, 0])
    assert_equal(by_constant, [0, 0, 0])


def test_comparisons_and_logic(jit):
    def formulas(a, b):
        p, q = a < b, a > 0
        return p, a <= b, a > b, a >= b, a == b, a != b, 0.5 < a, p & q, p | q, p ^ q, ~p, p == q  # noqa: SIM300

    a = f32(-np.inf, -1, -0.0, 0, 1, np.inf, np.nan)
    for actual, expected in zip(jit(formulas)(a[:, None], a), formulas(a[:, None], a), strict=True):
        assert_equal(actual, expected, np.bool_)


def test_selection_propagates_nan_as_numpys_does(jit):
    def formulas(m, a, b):
        clips = m.clip(a, -1, 0.5), m.clip(a, None, b), m.clip(a, b, None), a.clip(0, 1)
        return (
            m.maximum(a, b),
            m.minimum(a, b),
            m.maximum(0, a),
            m.where(a > b, a, b),
            m.where(a > 0, 1, b),
            *clips,
        )

    a = f32(-np.inf, -2, 0.25, 3, np.inf, np.nan)
    for actual, expected in zip(jit(formulas)(tw, a[:, None], a), formulas(np, a[:, None], a), strict=True):
        assert_equal(actual, expected, np.float32)


def test_float_constants_keep_every_bit(jit):
    constants = 0.1, 1 / 3, 5e-324, 1.7976931348623157e308, -np.inf, np.nan
    assert_equal(jit(lambda x: tw.stack([x * c for c in constants]))(np.ones(())), constants, np.float64)


def test_a_product_is_rounded_before_it_is_added(jit):
    a, b, c = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    assert_equal(jit(lambda a, b, c: a * b + c)(a, b, c), a * b + c)


def test_the_named_constants_do_not_cause_another_trace():
    traces = []
    kernel = tw.jit(lambda x: traces.append(1) or tw.stack([x * tw.pi, x - tw.inf, x + tw.nan]))
    for _ in range(2):
        assert_equal(kernel.interpret(np.ones(())), [np.pi, -np.inf, np.nan])
    assert len(traces) == 1
