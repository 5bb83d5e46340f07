"""layer_norm(x, weight, bias, eps=1e-5): LayerNorm over the last axis of float32 x [tokens, 1024], for
any number of tokens: subtract the mean, divide by the square root of the biased variance plus eps,
multiply by weight [1024] and add bias [1024].
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def example_inputs(tokens: int = 512) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 1024), torch.randn(1024), torch.randn(1024)
