"""Quantised weights, as checkpoints store them. A format is a function of the language that decodes them."""

from tilewright.formats._checkpoints import fp8, int4, int8, mxfp4, nvfp4
from tilewright.formats._fields import unpack
from tilewright.formats._gguf import GGUF_TYPES, gguf
from tilewright.formats._interleaved import Interleaved, spare_rows
from tilewright.formats._weight import Weight, interleave

__all__ = [
    "GGUF_TYPES",
    "Interleaved",
    "Weight",
    "fp8",
    "gguf",
    "int4",
    "int8",
    "interleave",
    "mxfp4",
    "nvfp4",
    "spare_rows",
    "unpack",
]
