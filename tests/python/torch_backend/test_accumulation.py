"""Long sums, and the statistics of rows whose mean is far larger than their spread."""

import pytest
import torch
from torch.nn import functional as F


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


def rows(width):
    noise = torch.randn(4, width, generator=torch.Generator().manual_seed(width))
    constant = torch.tensor([[0.1], [-3000.7], [7e8 / 3], [2e36]]).expand(4, width)
    outlier = noise[:2].clone()
    outlier[0, 0] = outlier[1, -1] = 1e5
    return torch.cat([constant, noise + torch.tensor([[0], [1e3], [-1e5], [4e6]]), outlier])


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_spread_of_a_row_does_not_depend_on_its_mean(dynamic, kernels):
    def model(x):
        return *torch.var_mean(x, 1), *torch.std_mean(x.T, 0, correction=0), x.view(10, 6, -1).var((1, 2))

    x = rows(1002)
    found = compiled(model, dynamic=dynamic)(x)
    torch.testing.assert_close([y.double() for y in found], list(model(x.double())), rtol=1e-6, atol=1e-7)
    assert all(not found[i][:4].any() for i in (0, 2, 4))


def test_a_mean_near_zero_keeps_its_digits(kernels):
    x = torch.randn(4096, 300, generator=torch.Generator().manual_seed(0))
    exact = x.double().mean(0)
    error = compiled(lambda x: torch.var_mean(x, 0))(x)[1] - exact
    assert error.abs().max() < 6 * torch.finfo(x.dtype).eps * exact.abs().max()


def test_a_deviation_may_be_too_large_or_too_small_to_square(interpreted):
    x = torch.randn(2, 50) * torch.tensor([[1e30], [1e-30]])
    torch.testing.assert_close(compiled(lambda x: x.std(1))(x), x.double().std(1).float(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_so_may_that_of_a_column(dynamic, kernels):
    run = compiled(lambda x: x.std(1), dynamic=dynamic)
    for scales in ([1, 2, 3, 4], [1e30, 1, 0, 3], [1e-30, 1, 1e-21, 3]):
        x = torch.randn(2, 300, 4) * torch.tensor(scales)
        torch.testing.assert_close(run(x), x.double().std(1).float(), rtol=1e-6, atol=0)


def test_a_variance_that_overflows_is_infinite(interpreted):
    assert compiled(lambda x: x.var())(torch.tensor([1e36, 1.1e36, 1.3e36])) == torch.inf


def test_a_norm_loses_no_more_than_the_rounding_of_its_mean(kernels):
    def model(x):
        return F.layer_norm(x, (1002,)), F.group_norm(x.view(1, 20, 3, -1), 10).view(10, -1)

    x = rows(1002)
    centred = x.double() - x.double().mean(1, keepdim=True)
    scale = (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
    rounding = torch.finfo(x.dtype).eps * (x.double().mean(1, keepdim=True).abs() / 2 + 4 * centred.abs() + 1)
    for found in compiled(model)(x):
        assert not found[:4].any()
        assert ((found - centred * scale).abs() <= 2 * rounding * scale)[4:].all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_of_16_bit_items_do_not_stall(dtype, kernels):
    def model(x, at):
        zeros = x.new_zeros(2, 3)
        return (
            zeros.index_add(0, at, x),
            zeros.index_add(0, at, x, alpha=0.5),
            zeros.scatter_add(0, at[:, None].expand(-1, 3), x),
            zeros.index_put((at,), x, accumulate=True),
            zeros.flatten().index_add(0, at, x[:, 0]),
            x[at].sum(0),
            x.mean(0),
            x.cumsum(0),
            x.T @ x,
            x.norm(dim=0),
        )

    x, at = torch.full((9000, 3), 0.75, dtype=dtype), torch.arange(9000) % 7 // 6
    expected = [y.to(dtype) for y in model(x.double(), at)]
    torch.testing.assert_close(list(compiled(model)(x, at)), expected, rtol=torch.finfo(dtype).eps, atol=0)
    assert len(kernels) == 1


def test_long_float32_sums_do_not_drift(kernels):
    def model(x):
        return x.cumsum(0), x.sum(), x.mean(), x.view(-1, 2).sum(0), x.view(-1, 2).cumsum(0)

    x = torch.full((600_000,), 0.3) * (torch.arange(600_000) % 3 > 0)
    found = compiled(model)(x)
    torch.testing.assert_close([y.double() for y in found], list(model(x.double())), rtol=1e-6, atol=0)
    assert not found[0].diff()[x[1:] == 0].any()
