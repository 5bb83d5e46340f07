"""Numbers as operands, and the errors that only PyTorch's kernels raise. Eager PyTorch is the reference."""

import operator

import pytest
import torch
from torch.nn import functional as F

from tilewright.torch import coverage

NAN, INF = float("nan"), float("inf")


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


WITH_A_NUMBER = {
    "add": lambda x, n: x + n,
    "sub": lambda x, n: x - n,
    "rsub": lambda x, n: n - x,
    "alpha": lambda x, n: torch.add(x, torch.ones_like(x), alpha=n),
    "number times alpha": lambda x, n: torch.sub(x, n, alpha=2),
    "mul": lambda x, n: x * n,
    "div": lambda x, n: x / n,
    "floor_divide": lambda x, n: x // n,
    "floor": lambda x, n: x.div(n, rounding_mode="floor"),
    "remainder": lambda x, n: x % n,
    "remainder of it": lambda x, n: torch.remainder(n, x),
    "exponent": lambda x, n: x.abs() ** n,
    "base": lambda x, n: abs(n) ** x,
    "eq": lambda x, n: x == n,
    "lt": lambda x, n: x < n,
    "clamp": lambda x, n: x.clamp(min=n) - x,
    "where": lambda x, n: torch.where(x > 9, x, n) - x,
    "masked_fill": lambda x, n: x.masked_fill(x < 9, n) - x,
    "threshold": lambda x, n: F.threshold(x, n, 5.0),
    "hardshrink": lambda x, n: F.hardshrink(x, abs(n)),
    "softshrink": lambda x, n: F.softshrink(x, abs(n)),
    "hardtanh": lambda x, n: F.hardtanh(x, -abs(n), abs(n)) - x,
    "nan_to_num": lambda x, n: (x * NAN).nan_to_num(n) - x,
    "as a tensor": lambda x, n: x - torch.full((), n),
    "as a divisor": lambda x, n: x % torch.full((), n, dtype=torch.float64),
    "as a bound": lambda x, n: torch.maximum(x, torch.full((), n)) - x,
    "as integers": lambda x, n: x - torch.full(x.shape, int(n)),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_is_rounded_to_16_bits_where_pytorch_rounds_it(dtype, interpreted):
    numbers = 1.3, -0.1, 2051
    x = torch.tensor([factor * n for n in numbers for factor in (1, -1, 2, 5)] + [0.5, 40]).to(dtype)

    def model(x):
        return {f"{name} {n}": f(x, n) for name, f in WITH_A_NUMBER.items() for n in numbers}

    tolerance = 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(compiled(model)(x), model(x), rtol=tolerance, atol=0, equal_nan=True)
    assert coverage(model, x).share > 0.95


def test_a_dynamic_integer_is_rounded_too(interpreted):
    def model(x, n):
        return x - n, x % n, x == n, torch.add(x, n, alpha=-1)

    run, x = compiled(model, dynamic=True), torch.tensor([256, 260, 1000.0]).bfloat16()
    for n in (257, 259, 1001):
        torch.testing.assert_close(run(x, n), model(x, n), rtol=0, atol=0)


def test_a_number_times_alpha_wraps_or_overflows_in_the_results_type(kernels):
    def model(x):
        narrow = [x.to(dtype) for dtype in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
        sums = [torch.sub(y, torch.iinfo(y.dtype).max - 1, alpha=3) for y in narrow]
        return *sums, torch.add(x.float(), 1e30, alpha=1e30), torch.rsub(narrow[0], 100, alpha=100)

    x = torch.tensor([0, 1, 90])
    torch.testing.assert_close(compiled(model)(x), model(x))
    assert len(kernels) == 1


def test_a_dynamic_integer_may_come_to_overflow_or_to_be_zero(interpreted):
    def model(x, n):
        return x + n, x ^ n, x > n, x.long() * n

    run, x = compiled(model, dynamic=True), torch.tensor([5, -7], dtype=torch.int32)
    for n in (3, 2**31, -(2**33) - 1):
        torch.testing.assert_close(run(x, n), model(x, n))
    for divide in (torch.floor_divide, torch.remainder, lambda x, n: x.div(n, rounding_mode="trunc")):
        run = compiled(lambda x, n, divide=divide: divide(x.long(), n - 2), dynamic=True)
        assert torch.equal(run(x, 5), divide(x.long(), 3))
        with pytest.raises(ValueError, match="integer division by zero"):
            run(x, 2)
    run = compiled(lambda x, n: x.half().masked_fill(x > 0, n), dynamic=True)
    assert run(x, 9).tolist() == [9, -7]
    with pytest.raises(RuntimeError, match="without overflow"):
        run(x, 70000)


def test_a_factor_of_zero_hides_nan_where_it_does_in_pytorch(interpreted):
    def model(bad, good, zero):
        return [
            torch.addmm(good, bad, good, alpha=zero),
            torch.addmm(bad, good, good, beta=zero),
            torch.baddbmm(good, bad[None], good[None], alpha=zero),
            torch.baddbmm(bad, good[None], good[None], beta=zero),
            torch.addr(bad, good[0], good[0], beta=zero),
            torch.add(good, bad, alpha=zero),
        ]

    bad, good, run = torch.full((9, 9), NAN), torch.ones(9, 9), compiled(model)
    for zero in (0, 2, 3, 0):  # it becomes dynamic
        torch.testing.assert_close(run(bad, good, zero), model(bad, good, zero), equal_nan=True)


INDEX = torch.tensor([0, 1])
MISTAKES = {
    "a fill that overflows": lambda x: x.half().masked_fill(x > 0, -1e9),
    "a tensor's fill that overflows": lambda x: x.half().masked_fill(x > 0, x[0, 0] * 1e9),
    "a constant that overflows": lambda x: torch.full_like(x, 1e39) + 1,
    "padding that overflows": lambda x: F.pad(x.half(), (1, 1), value=1e6),
    "a bound that overflows": lambda x: x.half().clamp(max=1e6),
    "argmin of bools": lambda x: (x > 0).argmin(1),
    "abs of bools": lambda x: (x > 0).abs(),
    "softmax of integers": lambda x: x.long().softmax(1),
    "gelu of integers": lambda x: F.gelu(x.long()),
    "a decomposed function of integers": lambda x: F.hardswish(x.long()),
    "a fraction as an integer's alpha": lambda x: x.long().index_add(0, INDEX, x[:2].long(), alpha=INF),
    "a source of another type": lambda x: x.index_copy(0, INDEX, x[:2].double()),
    "a source that would broadcast": lambda x: x.index_copy(0, INDEX, x[:2, :1]),
    "a slice that would broadcast": lambda x: x.slice_scatter(x[:1], 0, 0, 2),
    "a row that would broadcast": lambda x: x.select_scatter(x[0, :1], 0, 1),
    "integers times a fraction, in place": lambda x: x.long().mul_(1.5),
    "bools times integers, in place": lambda x: operator.imul(x > 0, x.long()),
    "a probability above 1": lambda x: F.binary_cross_entropy(x * 2, x),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_pytorch_refuses_is_refused(name, interpreted):
    x = torch.ones(3, 5)
    for function in (MISTAKES[name], compiled(MISTAKES[name])):
        with pytest.raises((RuntimeError, IndexError)):
            function(x)
