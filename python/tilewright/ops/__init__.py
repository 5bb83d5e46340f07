"""Operators, written in the language. Each is a kernel: call it from Python, or from a kernel of your own."""

from tilewright.ops._attention import attention
from tilewright.ops._compressed_attention import compressed_attention
from tilewright.ops._compression import compress, compressed_indexer, store_entries
from tilewright.ops._convolution import causal_conv, causal_conv_step
from tilewright.ops._decay import kda_gate
from tilewright.ops._delta_rule import gated_delta, gated_delta_step, kda, kda_step
from tilewright.ops._hyper_connection import hyper_connection
from tilewright.ops._indexer import lightning_indexer
from tilewright.ops._latent_attention import latent_attention
from tilewright.ops._layer import indexer_attention
from tilewright.ops._linear import linear
from tilewright.ops._moe import moe
from tilewright.ops._norms import gated_rms_norm, layer_norm, rms_norm
from tilewright.ops._prologs import indexer_prolog, mla_prolog
from tilewright.ops._quantization import hadamard, quantize
from tilewright.ops._recurrence import Recurrence
from tilewright.ops._rotary import rope, rope_frequencies, yarn_softmax_scale
from tilewright.ops._routing import moe_route
from tilewright.ops._sparse_attention import sparse_attention
from tilewright.ops._state_space import mamba2, mamba2_step, selective_scan, selective_scan_step

__all__ = [
    "Recurrence",
    "attention",
    "causal_conv",
    "causal_conv_step",
    "compress",
    "compressed_attention",
    "compressed_indexer",
    "gated_delta",
    "gated_delta_step",
    "gated_rms_norm",
    "hadamard",
    "hyper_connection",
    "indexer_attention",
    "indexer_prolog",
    "kda",
    "kda_gate",
    "kda_step",
    "latent_attention",
    "layer_norm",
    "lightning_indexer",
    "linear",
    "mamba2",
    "mamba2_step",
    "mla_prolog",
    "moe",
    "moe_route",
    "quantize",
    "rms_norm",
    "rope",
    "rope_frequencies",
    "selective_scan",
    "selective_scan_step",
    "sparse_attention",
    "store_entries",
    "yarn_softmax_scale",
]
