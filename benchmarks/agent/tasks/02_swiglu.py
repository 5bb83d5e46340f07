"""swiglu(x): x is bfloat16 [tokens, 4096], for any number of tokens. Its first 2048 columns are a gate
and the rest are values. Return silu(gate) times the values, computed in float32 and rounded to bfloat16
[tokens, 2048].
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.float().chunk(2, dim=-1)
    return (F.silu(gate) * up).to(x.dtype)


def example_inputs(tokens: int = 256) -> tuple[Tensor, ...]:
    return (torch.randn(tokens, 4096).bfloat16(),)
