"""bias_gelu(x, bias): add a bias to each row, then apply the exact (erf) GELU. x is float32 [tokens,
3072], for any number of tokens, and bias is float32 [3072]. The result is like x.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def example_inputs(tokens: int = 256) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 3072), torch.randn(3072)
