"""causal_conv(x, weight): a causal depthwise convolution of width 4, then SiLU. x is float32 [tokens,
2048], for any number of tokens, and weight is float32 [2048, 4]. Before the SiLU, result[t, c] is the sum
over j from 0 to 3 of weight[c, j] * x[t - 3 + j, c], with zeros before the first token. The result is
like x.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def causal_conv(x: Tensor, weight: Tensor) -> Tensor:
    channels, width = weight.shape
    padded = F.pad(x.T, (width - 1, 0))
    return F.silu(F.conv1d(padded, weight.unsqueeze(1), groups=channels)).T


def example_inputs(tokens: int = 256) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 2048), torch.randn(2048, 4)
