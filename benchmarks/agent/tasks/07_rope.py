"""rope(x, cos, sin): rotary position embedding in the half-split layout. x is float32 [tokens, 32, 128],
and cos and sin are float32 [tokens, 128], shared by the heads, for any number of tokens. With a the first
64 channels of x and b the last 64, return x * cos + concatenate(-b, a) * sin.
"""

import torch
from torch import Tensor


def rotate_half(x: Tensor) -> Tensor:
    x1 = x[..., : x.shape[-1] // 2]
    x2 = x[..., x.shape[-1] // 2 :]
    return torch.cat((-x2, x1), dim=-1)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return x * cos + rotate_half(x) * sin


def example_inputs(tokens: int = 256) -> tuple[Tensor, ...]:
    angles = torch.outer(torch.arange(tokens), 10000 ** -(torch.arange(64) / 64)).repeat(1, 2)
    return torch.randn(tokens, 32, 128), angles.cos(), angles.sin()
