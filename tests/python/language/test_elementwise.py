import numpy as np
import pytest

import tilewright as tw
from support import INTEGERS, STORAGE, assert_close, assert_equal, erf, f32, random, type_name, wide

UNARY = {
    "abs": np.abs,
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "gelu": lambda x: x * (1 + erf(x / np.sqrt(2))) / 2,
    "softplus": lambda x: np.logaddexp(0, x),
}
POSITIVE = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *STORAGE], ids=type_name)
def test_functions_of_one_float(jit, dtype):
    @jit
    def kernel(x, p):
        return (*(getattr(tw, name)(x) for name in UNARY), *(getattr(tw, name)(p) for name in POSITIVE))

    x = (3 * random(5, 37)).astype(dtype)
    p = (np.abs(random(5, 37, seed=1)) + 0.125).astype(dtype)
    expected = [f(wide(x)) for f in UNARY.values()] + [f(wide(p)) for f in POSITIVE.values()]
    for actual, reference in zip(kernel(x, p), expected, strict=True):
        assert_close(actual, reference, np.float64 if dtype == np.float64 else np.float32)


def test_functions_at_extreme_arguments(jit):
    names = ["exp", "tanh", "erf", "sigmoid", "softplus", "relu", "floor", "round", "log", "sqrt", "rsqrt"]
    x = f32(-np.inf, -1e30, -200, -80, -1e-20, 0, 1e-20, 80, 200, 1e30, np.inf, np.nan)
    results = jit(lambda x: tuple(getattr(tw, name)(x) for name in names))(x)
    for name, actual in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            expected = (
                1 / np.sqrt(wide(x)) if name == "rsqrt" else (UNARY | POSITIVE)[name](wide(x))
            ).astype("f")
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37, err_msg=name)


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
