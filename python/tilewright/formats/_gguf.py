"""GGUF's formats. Each function takes blocks of bytes [..., size], and gives their weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.formats._checks import check_matrix
from tilewright.formats._fields import E2M1, unpack
from tilewright.formats._weight import Weight, by_rows

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def _half(block: Tensor, at: int) -> Tensor:
    return block[..., at : at + 2].view(tw.float16)


def _q4_0(block: Tensor) -> Tensor:
    return (unpack(block[..., 2:], 4, run=16) - 8) * _half(block, 0)


def _q4_1(block: Tensor) -> Tensor:
    return unpack(block[..., 4:], 4, run=16) * _half(block, 0) + _half(block, 2)


def _five_bits(block: Tensor) -> Tensor:
    return unpack(block[..., 4:], 4, run=16) | unpack(block[..., :4], 1) << 4


def _q5_0(block: Tensor) -> Tensor:
    return (_five_bits(block[..., 2:]) - 16) * _half(block, 0)


def _q5_1(block: Tensor) -> Tensor:
    return _five_bits(block[..., 4:]) * _half(block, 0) + _half(block, 2)


def _q8_0(block: Tensor) -> Tensor:
    return block[..., 2:].view(tw.int8) * _half(block, 0)


def _with_minima(codes: Tensor, block: Tensor) -> Tensor:
    """Each 32 weights have a scale and a minimum of six bits. The last four of each are split over bytes."""
    a, b, c = block[..., 4:8], block[..., 8:12], block[..., 12:16]
    scales = tw.concatenate([a & 63, c & 15 | a >> 6 << 4], axis=-1) * _half(block, 0)
    minima = tw.concatenate([b & 63, c >> 4 | b >> 6 << 4], axis=-1) * _half(block, 2)
    return codes * scales.repeat(32, axis=-1) - minima.repeat(32, axis=-1)


def _q4_k(block: Tensor) -> Tensor:
    return _with_minima(unpack(block[..., 16:], 4, run=32), block)


def _q5_k(block: Tensor) -> Tensor:
    return _with_minima(unpack(block[..., 48:], 4, run=32) | unpack(block[..., 16:48], 1, run=32) << 4, block)


def _q6_k(block: Tensor) -> Tensor:
    codes = unpack(block[..., :128], 4, run=64) | unpack(block[..., 128:192], 2, run=32) << 4
    scales = block[..., 192:208].view(tw.int8) * _half(block, 208)
    return (codes - 32) * scales.repeat(16, axis=-1)


def _iq4_nl(block: Tensor) -> Tensor:
    return tw.array(_IQ4)[unpack(block[..., 2:], 4, run=16)] * _half(block, 0)


def _iq4_xs(block: Tensor) -> Tensor:
    scales = ((unpack(block[..., 4:8], 4) | unpack(block[..., 2:4], 2) << 4) - 32) * _half(block, 0)
    return tw.array(_IQ4)[unpack(block[..., 8:], 4, run=16)] * scales.repeat(32, axis=-1)


def _mxfp4(block: Tensor) -> Tensor:
    return tw.array(E2M1)[unpack(block[..., 1:], 4, run=16)] * block[..., :1].view(tw.float8_e8m0fnu)


class BlockType(NamedTuple):
    weights: int
    size: int  # in bytes
    decode: Callable[[Tensor], Tensor]


GGUF_TYPES = {
    "Q4_0": BlockType(32, 18, _q4_0),
    "Q4_1": BlockType(32, 20, _q4_1),
    "Q5_0": BlockType(32, 22, _q5_0),
    "Q5_1": BlockType(32, 24, _q5_1),
    "Q8_0": BlockType(32, 34, _q8_0),
    "Q4_K": BlockType(256, 144, _q4_k),
    "Q5_K": BlockType(256, 176, _q5_k),
    "Q6_K": BlockType(256, 210, _q6_k),
    "IQ4_NL": BlockType(32, 18, _iq4_nl),
    "IQ4_XS": BlockType(256, 136, _iq4_xs),
    "MXFP4": BlockType(32, 17, _mxfp4),
}


@by_rows
def _gguf(data: Tensor, name: str) -> Tensor:
    weights, size, decode = GGUF_TYPES[name]
    *rows, length = data.shape
    return decode(data.reshape(*rows, length // size, size)).reshape(*rows, length // size * weights)


def gguf(data: Any, type: object) -> Weight:
    """A tensor of a GGUF file.

    Args:
        data: uint8 [N, bytes of a row], or a stack of such matrices, as the `gguf` package gives it.
        type: its name, such as "Q4_0", or that package's `GGMLQuantizationType`.
    """
    name = str(getattr(type, "name", type)).upper()
    if name not in GGUF_TYPES:
        raise ValueError(f"the GGUF type {name} is not implemented; those that are: {', '.join(GGUF_TYPES)}")
    *_, length = check_matrix("data", data, "uint8")
    if length % (size := GGUF_TYPES[name].size):
        raise ValueError(f"a row of {name} is blocks of {size} bytes, but data has {length} bytes in a row")
    return Weight(_gguf, data, name)
