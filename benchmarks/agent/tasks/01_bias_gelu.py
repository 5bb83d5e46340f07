"""bias_gelu(x, bias): add a bias to each row, then apply the exact (erf) GELU. x is float32 [tokens,
3072], for any number of tokens, and bias is float32 [3072]. The result is like x.
"""

import torch
import torch.nn.functional as F


def bias_gelu(x, bias):
    return F.gelu(x + bias)


def example_inputs(tokens=256):
    x = torch.randn(tokens, 3072)
    torch._dynamo.mark_dynamic(x, 0)
    return x, torch.randn(3072)
