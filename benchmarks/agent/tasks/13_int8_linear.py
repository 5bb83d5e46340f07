"""int8_linear(x, weight, scales): a linear layer with int8 weights that are quantised in groups of 128
inputs. x is float32 [tokens, 2048], for any number of tokens, though usually few; weight is int8 [2048,
2048], stored [out, in]; and scales is float32 [2048, 16]. The real weight at [o, i] is weight[o, i] *
scales[o, i // 128]. Return x times its transpose, float32 [tokens, 2048].
"""

import torch
from torch import Tensor


def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    outputs, inputs = weight.shape
    groups = weight.view(outputs, -1, 128).to(x.dtype)
    dequantised = (groups * scales.unsqueeze(-1)).view(outputs, inputs)
    return x @ dequantised.t()


def example_inputs(tokens: int = 4) -> tuple[Tensor, ...]:
    return (
        torch.randn(tokens, 2048),
        torch.randint(-127, 128, (2048, 2048), dtype=torch.int8),
        torch.rand(2048, 16) / 1000,
    )
