"""Operators that the back end leaves to PyTorch, but that a kernel has to say for itself."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

from tilewright.torch.compiler import decompositions
from tilewright.torch.compiler.writer import computed_in

_aten = torch.ops.aten


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Tensor:
    """A sum over the filter's taps, each of which meets a shifted `x`."""
    taps = weight.shape[2:]
    rank, outputs = len(taps), weight.shape[0]
    stride, padding, dilation = (list(each) * (rank // len(each)) for each in (stride, padding, dilation))
    x = functional.pad(x, [pad for pad in reversed(padding) for _ in "lr"]) if any(padding) else x
    spread, space = (None,) * rank, "hw"[-rank:]

    def term(tap: tuple[int, ...]) -> Tensor:
        bounds = zip(tap, taps, dilation, stride, strict=True)
        shifted = x[
            ..., *(slice(at * gap, (at + 1 - size) * gap or None, step) for at, size, gap, step in bounds)
        ]
        factor = weight[:, :, *tap]
        if groups == outputs == x.shape[-rank - 1]:
            return shifted * factor[:, 0, *spread]
        if groups == 1:
            return torch.einsum(f"oi,...i{space}->...o{space}", factor, shifted)
        factors = torch.unflatten(factor, 0, (groups, -1)), torch.unflatten(shifted, -rank - 1, (groups, -1))
        return torch.einsum(f"goi,...gi{space}->...go{space}", *factors).flatten(-rank - 2, -rank - 1)

    total: Tensor = functools.reduce(operator.add, map(term, itertools.product(*map(range, taps))))
    return total if bias is None else total + bias[:, *spread]


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim]) - shift) % x.shape[dim])
    return x


def _logarithm(base: int, x: Tensor) -> Tensor:
    """Exact at whole powers, which code that takes its ceiling relies on."""
    estimate = x.log() / math.log(base)
    whole = estimate.round()
    return torch.where(base**whole == x, whole, estimate)


def _eye(
    rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_options: object
) -> Tensor:
    is_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return is_diagonal.to(dtype or torch.get_default_dtype())


def _one_hot(indices: Tensor, classes: int = -1) -> Tensor:
    return (indices[..., None] == torch.arange(int(indices.max()) + 1 if classes < 0 else classes)).long()


def _rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: Any = None
) -> Tensor:
    return _normalised(input, len(normalized_shape), weight, None, eps, centre=False)


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Any = None,
) -> Tensor:
    return _normalised(input, len(normalized_shape), weight, bias, eps, centre=True)


def _normalised(
    x: Tensor, rank: int, weight: Tensor | None, bias: Tensor | None, eps: Any, centre: bool
) -> Tensor:
    axes, y = list(range(-rank, 0)), x.to(computed_in(x.dtype))
    y = y - y.mean(axes, keepdim=True) if centre else y
    y = y * torch.rsqrt((y * y).mean(axes, keepdim=True) + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


# These take `eps` as a C++ double, so the kernel could not have it as a parameter.
FOR_SYMBOLIC_FLOATS: dict[Any, Any] = {functional.rms_norm: _rms_norm, functional.layer_norm: _layer_norm}
DECOMPOSITIONS: dict[Any, Any] = {
    **decompositions.DECOMPOSITIONS,
    **get_decompositions([_aten.index_fill, _aten.linspace]),
    _aten.conv1d.default: _convolution,
    _aten.conv2d.default: _convolution,
    _aten.eye.default: _eye,
    _aten.eye.m: _eye,
    _aten.log2.default: functools.partial(_logarithm, 2),
    _aten.log10.default: functools.partial(_logarithm, 10),
    _aten.one_hot.default: _one_hot,
    _aten.roll.default: _roll,
}
