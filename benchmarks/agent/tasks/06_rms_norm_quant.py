"""rms_norm_quant(x, weight, eps=1e-6): RMSNorm, then int8 quantisation per token. x is float32 [tokens,
7168], for any number of tokens, and weight is float32 [7168]. Let y = x / sqrt(mean of x squared over the
row + eps) * weight. A row's scale is its greatest |y|, or 1e-8 if that is less, divided by 127. Return y
/ scale, rounded half to even and clamped to -127..127, as int8 [tokens, 7168]; and the float32 scales
[tokens].
"""

import torch
from torch import Tensor


def rms_norm_quant(x: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    y = x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + eps) * weight
    scale = y.abs().amax(dim=-1, keepdim=True).clamp(min=1e-8) / 127
    q = (y / scale).round().clamp(-127, 127).to(torch.int8)
    return q, scale.squeeze(-1)


def example_inputs(tokens: int = 128) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 7168), torch.randn(7168)
