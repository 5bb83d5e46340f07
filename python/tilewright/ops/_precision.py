"""The types that operators compute in."""

from typing import Any

import numpy as np

import tilewright as tw
from tilewright import Tensor


def working_type(*tensors: Tensor | None) -> np.dtype[Any]:
    """float64 if any of them is, and otherwise float32."""
    return tw.float64 if any(x is not None and x.dtype == tw.float64 for x in tensors) else tw.float32


def rounded_for(x: Tensor, *inputs: Tensor) -> Tensor:
    """An intermediate on its way into a product: bfloat16, as in PyTorch, if all of the inputs are."""
    return x.astype(tw.bfloat16) if all(each.dtype == tw.bfloat16 for each in inputs) else x
