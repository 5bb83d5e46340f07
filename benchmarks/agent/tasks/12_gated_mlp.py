"""gated_mlp(x, w_gate, w_up, w_down): a SwiGLU feed-forward block in float32. x is [tokens, 768], for any
number of tokens; w_gate and w_up are [2048, 768] and w_down is [768, 2048], all stored [out, in]. Return
(silu(x w_gate^T) * (x w_up^T)) w_down^T, which is [tokens, 768].
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def gated_mlp(x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    return F.linear(F.silu(F.linear(x, w_gate)) * F.linear(x, w_up), w_down)


def example_inputs(tokens: int = 32) -> tuple[Tensor, ...]:
    return (
        torch.randn(tokens, 768),
        torch.randn(2048, 768) / 28,
        torch.randn(2048, 768) / 28,
        torch.randn(768, 2048) / 45,
    )
