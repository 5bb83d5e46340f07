"""Operators that the back end leaves to PyTorch, but that a kernel has to say for itself."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

from tilewright.agent.capture.errors import Refusal, here
from tilewright.torch.compiler import decompositions
from tilewright.torch.compiler.writer import computed_in

_aten = torch.ops.aten
_MOST_FACTORS = 16


def _per_axis(rank: int, *options: Sequence[int]) -> list[list[int]]:
    return [list(each) * (rank // len(each)) for each in options]


def _padded(x: Tensor, padding: Sequence[int], value: float) -> Tensor:
    pads = [pad for pad in reversed(padding) for _ in "lr"]
    return functional.pad(x, pads, value=value) if any(padding) else x


def _taps(window: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, window))


def _shifted(
    x: Tensor, tap: Sequence[int], window: Sequence[int], dilation: Sequence[int], stride: Sequence[int]
) -> Tensor:
    """What one tap of a sliding window meets."""
    bounds = zip(tap, window, dilation, stride, strict=True)
    return x[..., *(slice(at * gap, (at + 1 - size) * gap or None, step) for at, size, gap, step in bounds)]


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
    stride, padding, dilation = _per_axis(rank, stride, padding, dilation)
    x = _padded(x, padding, 0)
    spread, space = (None,) * rank, "hw"[-rank:]

    def term(tap: tuple[int, ...]) -> Tensor:
        at: tuple[slice | int, ...] = (slice(None), slice(None), *tap)
        shifted, factor = _shifted(x, tap, taps, dilation, stride), weight[at]
        if groups == outputs == x.shape[-rank - 1]:
            return shifted * factor[:, 0, *spread]
        if groups == 1:
            return torch.einsum(f"oi,...i{space}->...o{space}", factor, shifted)
        factors = torch.unflatten(factor, 0, (groups, -1)), torch.unflatten(shifted, -rank - 1, (groups, -1))
        return torch.einsum(f"goi,...gi{space}->...go{space}", *factors).flatten(-rank - 2, -rank - 1)

    total: Tensor = functools.reduce(operator.add, map(term, _taps(taps)))
    return total if bias is None else total + bias[:, *spread]


def _max_pool(
    rank: int,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    if ceil_mode:
        raise Refusal(f"max_pool{rank}d cannot be captured with ceil_mode: pad the input instead{here()}")
    window, stride, padding, dilation = _per_axis(rank, window, stride or window, padding, dilation)
    x = _padded(x, padding, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
    return functools.reduce(
        torch.maximum, (_shifted(x, tap, window, dilation, stride) for tap in _taps(window))
    )


def _avg_pool2d(
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    if ceil_mode:
        raise Refusal(f"avg_pool cannot be captured with ceil_mode: pad the input instead{here()}")
    window, stride, padding = _per_axis(2, window, stride or window, padding)

    def total(y: Tensor) -> Tensor:
        y = _padded(y, padding, 0)
        return functools.reduce(
            operator.add, (_shifted(y, tap, window, (1, 1), stride) for tap in _taps(window))
        )

    wide = x.to(computed_in(x.dtype))
    if divisor_override or count_include_pad or not any(padding):
        return (total(wide) / (divisor_override or math.prod(window))).to(x.dtype)
    return (total(wide) / total(wide.new_ones(x.shape[-2:]))).to(x.dtype)


def _product(x: Tensor, dim: int, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The language has no such reduction, so it is written out."""
    length = x.shape[dim] if x.dim() else 0
    if not (type(length) is int and 0 < length <= _MOST_FACTORS):
        raise Refusal(f"prod can be captured only along a static axis of 1 to {_MOST_FACTORS} items{here()}")
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    factors = x.to(dtype).to(computed_in(dtype)).unbind(dim)
    product: Tensor = functools.reduce(operator.mul, factors).to(dtype, copy=True)
    return product.unsqueeze(dim) if keepdim else product


def _add_matmul(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """For factors that may be 0, with which a term is left out, NaN and all."""

    def term(x: Tensor, factor: float) -> Tensor:
        return torch.where(torch.full((), factor, dtype=computed_in(x.dtype)) == 0, 0, x * factor)

    return term(a @ b, alpha) + term(bias, beta)


def _distances(a: Tensor, b: Tensor, p: float = 2.0, _compute_mode: int | None = None) -> Tensor:
    """From differences: PyTorch's short cut through a matmul loses digits between points that are close."""
    distances: Tensor = torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, dim=-1)
    return distances


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim]) - shift) % x.shape[dim])
    return x


def _logarithm(base: int, x: Tensor) -> Tensor:
    """Exact at whole powers, which code that takes its ceiling relies on."""
    wide = x.to(computed_in(x.dtype))
    estimate = wide.log() / math.log(base)
    whole = estimate.round()
    exact = torch.where(base**whole == wide, whole, estimate)
    return exact.to(x.dtype) if x.is_floating_point() else exact


def _eye(
    rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_options: object
) -> Tensor:
    is_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return is_diagonal.to(dtype or torch.get_default_dtype())


def _one_hot(indices: Tensor, classes: int = -1) -> Tensor:
    """Through a gather, so that an index that is no class is an error."""
    every = torch.arange(int(indices.max()) + 1 if classes < 0 else classes)
    return (functional.embedding(indices, every[:, None]) == every).long()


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
    if centre:  # by the rule whose mean of a constant row is exact
        y = y - torch.var_mean(y, axes, correction=0, keepdim=True)[1]
    y = y * torch.rsqrt((y * y).mean(axes, keepdim=True) + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


# These take `eps` as a C++ double, so the kernel could not have it as a parameter.
FOR_SYMBOLIC_FLOATS: dict[Any, Any] = {functional.rms_norm: _rms_norm, functional.layer_norm: _layer_norm}
DECOMPOSITIONS: dict[Any, Any] = {
    **decompositions.DECOMPOSITIONS,
    **get_decompositions([_aten.index_fill, _aten.linspace]),
    _aten.addmm.default: _add_matmul,
    _aten.avg_pool2d.default: _avg_pool2d,
    _aten.baddbmm.default: _add_matmul,
    _aten.cdist.default: _distances,
    _aten.conv1d.default: _convolution,
    _aten.conv2d.default: _convolution,
    _aten.eye.default: _eye,
    _aten.eye.m: _eye,
    _aten.log2.default: functools.partial(_logarithm, 2),
    _aten.log10.default: functools.partial(_logarithm, 10),
    _aten.max_pool1d.default: functools.partial(_max_pool, 1),
    _aten.max_pool2d.default: functools.partial(_max_pool, 2),
    _aten.one_hot.default: _one_hot,
    _aten.prod.dim_int: _product,
    _aten.roll.default: _roll,
}
