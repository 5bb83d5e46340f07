"""Convolutions and pooling in the back end, against PyTorch in float64."""

import pytest
import torch
from torch.nn import functional as F

from tilewright.torch import coverage


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def check(model, *arguments):
    found = torch.compile(model, backend="tilewright")(*arguments)
    for actual, expected in zip(found, model(*(x.double() for x in arguments)), strict=True):
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=4e-6 * expected.abs().max().item())
    assert [y.stride() for y in found] == [y.stride() for y in model(*arguments)]
    assert not coverage(model, *arguments).others


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_block_of_layers_with_a_dynamic_batch(layout, kernels):
    def model(x, filters, bias, spread):
        y = F.max_pool2d(F.conv2d(x, filters, bias, padding=1).relu() - 9, 3, 2, 1)
        return (F.conv2d(y, spread, padding=1, groups=20),)

    x = normal(2, 3, 19, 18).contiguous(memory_format=layout)
    torch._dynamo.mark_dynamic(x, 0)
    check(model, x, normal(20, 3, 3, 3), normal(20), normal(20, 1, 3, 3))


def test_strides_dilations_and_groups(interpreted):
    def model(x, w):
        return (
            F.conv1d(x[:, :, 0, 0], w[:, :, 0, 0], stride=2, padding=3, groups=2),
            F.conv2d(x[:, :, 0], w[:, :1, 0], dilation=(2, 1), groups=4),
            F.conv3d(x, w, stride=(1, 2, 3), padding=(1, 0, 2), groups=2),
        )

    check(model, normal(2, 4, 3, 6, 7), normal(8, 2, 2, 3, 2))


def test_transposed_convolutions(interpreted):
    def model(x, w, bias):
        return (
            F.conv_transpose2d(x, w, bias, stride=2, padding=1, output_padding=1),
            F.conv_transpose2d(x, w, stride=(4, 1), dilation=2, groups=2),
            F.conv_transpose1d(x[:, :, 0], w[:, :1, 0], stride=3, padding=4, groups=4),
            F.conv_transpose3d(x[:, :, None], w[:, :, None], stride=(2, 1, 2)),
        )

    check(model, normal(2, 4, 5, 6), normal(4, 3, 3, 2), normal(3))


def test_pools(interpreted):
    def model(x):
        return (
            F.max_pool2d(x - 9, 3, 2, 1, ceil_mode=True),
            F.max_pool3d(x, (1, 2, 2), dilation=2),
            F.avg_pool2d(x, (2, 3), 1, 1, count_include_pad=False),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool3d(x, 2, ceil_mode=True),
            F.adaptive_avg_pool2d(x, (2, 5)),
        )

    check(model, normal(2, 3, 8, 10))


def test_other_windows_stay_with_pytorch(interpreted):
    def model(x, filters):
        return (
            F.conv_transpose2d(x, filters, stride=5),
            F.adaptive_avg_pool2d(x, 2),
            *F.max_pool2d(x, 2, return_indices=True),
        )

    arguments = normal(2, 3, 9, 9), normal(3, 1, 3, 3)
    found = torch.compile(model, backend="tilewright")(*arguments)
    torch.testing.assert_close(found, model(*arguments), rtol=0, atol=0)
    assert not interpreted
