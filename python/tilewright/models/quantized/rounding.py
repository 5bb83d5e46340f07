"""Quantises floats by rounding to the nearest code, with no calibration."""

import torch
from torch import Tensor

from tilewright.models.quantized.layouts import pack_nibbles
from tilewright.models.quantized.matrices import Matrix
from tilewright.models.settings import require

_GROUP = 32
_AT_ONCE = 1 << 18  # weights, so that their float32 copies stay in the cache


def check_kind(kind: object) -> None:
    require("quantize", kind, "int8", "int4")


def quantize(w: Tensor, kind: str, dtype: torch.dtype) -> Matrix:
    """int8 has a scale of `dtype` for each row of [..., out, in], and int4 for each group."""
    *rows, columns = w.shape
    size = columns if kind == "int8" else max(n for n in range(1, _GROUP + 1) if columns % n == 0)
    width, storage = (columns, torch.int8) if kind == "int8" else (-(-columns // 8), torch.int32)
    values, scales = (
        w.new_empty(*rows, width, dtype=storage),
        w.new_empty(*rows, columns // size, dtype=dtype),
    )
    step = max(_AT_ONCE // columns, 1)
    for matrices in zip(*(x.reshape(-1, *x.shape[-2:]) for x in (w.detach(), values, scales)), strict=True):
        for floats, codes, own in zip(*(x.split(step) for x in matrices), strict=True):
            groups = floats.to(dtype).float().unflatten(1, (-1, size))
            codes[...], own[...] = (_int8 if kind == "int8" else _int4)(groups, dtype)
    options = {"columns": columns} if kind == "int4" else {}
    return Matrix(kind, tuple(w.shape), {"values": values, "scales": scales}, options)


def _codes(groups: Tensor, scales: Tensor, least: int, most: int) -> Tensor:
    return (groups / torch.where(scales == 0, 1, scales).float()).round_().clamp_(least, most)


def _int8(groups: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    scales = (groups.abs().amax(2, keepdim=True) / 127).to(dtype)
    return _codes(groups, scales, -127, 127).flatten(1).to(torch.int8), scales[..., 0]


def _int4(groups: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A group's largest weight gets the code -8, whatever its sign. The scale is then fitted to the codes."""
    low, high = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
    codes = _codes(groups, torch.where(high > -low, high, low) / -8, -8, 7)
    fitted = (groups * codes).sum(2, keepdim=True) / codes.square().sum(2, keepdim=True).clamp_(min=1)
    scales = fitted.to(dtype)
    return pack_nibbles(_codes(groups, scales, -8, 7).add_(8).flatten(1).to(torch.uint8)), scales[..., 0]
