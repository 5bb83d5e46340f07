"""The types that operators compute in."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import Tensor


def working_type(*tensors: Tensor | None) -> np.dtype[Any]:
    """float64 if any of them is, and otherwise float32."""
    return tw.float64 if any(x is not None and x.dtype == tw.float64 for x in tensors) else tw.float32


def rounding_for(*inputs: Tensor) -> Callable[[Tensor], Tensor]:
    """Rounds an intermediate on its way into a product: to bfloat16, as PyTorch does, if all inputs are."""
    return methodcaller("astype", tw.bfloat16) if all(x.dtype == tw.bfloat16 for x in inputs) else lambda x: x
