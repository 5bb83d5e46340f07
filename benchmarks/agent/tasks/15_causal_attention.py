"""causal_attention(q, k, v): causal self-attention in float32. Each argument is [8, tokens, 64], which is
8 heads and any number of tokens. In each head, query i attends to the keys 0 to i, with the softmax of
the dot products divided by 8. The result is [8, tokens, 64].
"""

import math

import torch
from torch import Tensor


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    tokens, size = q.shape[-2:]
    scores = q @ k.transpose(-2, -1) / math.sqrt(size)
    future = torch.triu(torch.ones(tokens, tokens, dtype=torch.bool), diagonal=1)
    scores = scores.masked_fill(future, float("-inf"))
    return scores.softmax(dim=-1) @ v


def example_inputs(tokens: int = 384) -> tuple[Tensor, ...]:
    return tuple(torch.randn(8, tokens, 64) for _ in range(3))
