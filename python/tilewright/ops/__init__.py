"""Operators, written in the language. Each is a kernel: call it from Python, or from a kernel of your own."""

from tilewright.ops._attention import sparse_attention
from tilewright.ops._indexer import lightning_indexer
from tilewright.ops._layer import indexer_attention
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._prologs import indexer_prolog, mla_prolog
from tilewright.ops._quantization import hadamard, quantize
from tilewright.ops._rotary import rope, rope_frequencies, yarn_softmax_scale

__all__ = [
    "hadamard",
    "indexer_attention",
    "indexer_prolog",
    "layer_norm",
    "lightning_indexer",
    "mla_prolog",
    "quantize",
    "rms_norm",
    "rope",
    "rope_frequencies",
    "sparse_attention",
    "yarn_softmax_scale",
]
