"""Tilewright for PyTorch and transformers.

Importing this registers the library's operators as `torch.ops.tilewright`. It does not import transformers,
but lets it load Ling-3.0 as published, and block FP8 on the CPU.
"""

from tilewright.integrations.transformers import (
    accelerate,
    load_gguf,
    load_gguf_tokenizer,
    parallelize,
    replaces,
)
from tilewright.torch.compiler import coverage
from tilewright.torch.custom_ops import custom_op, register_library

__all__ = [
    "accelerate",
    "coverage",
    "custom_op",
    "load_gguf",
    "load_gguf_tokenizer",
    "parallelize",
    "replaces",
]

register_library()
