"""add_rms_norm(x, residual, weight, eps=1e-6): x and residual are bfloat16 [tokens, 4096], for any number
of tokens, and weight is bfloat16 [4096]. In float32, let h = x + residual, and y = h / sqrt(mean of h
squared over the row + eps) * weight. Return y and h, each rounded to bfloat16.
"""

import torch
from torch import Tensor


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Adds the residual and normalises. Returns the new residual too."""
    h = x.float() + residual.float()
    variance = h.pow(2).mean(-1, keepdim=True)
    y = h * torch.rsqrt(variance + eps) * weight
    return y.to(x.dtype), h.to(x.dtype)


def example_inputs(tokens: int = 128) -> tuple[Tensor, ...]:
    x, residual = torch.randn(tokens, 4096).bfloat16(), torch.randn(tokens, 4096).bfloat16()
    return x, residual, torch.randn(4096).bfloat16()
