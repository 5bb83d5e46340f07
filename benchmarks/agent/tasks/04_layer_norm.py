"""layer_norm(x, weight, bias, eps=1e-5): LayerNorm over the last axis of float32 x [tokens, 1024], for
any number of tokens: subtract the mean, divide by the square root of the biased variance plus eps,
multiply by weight [1024] and add bias [1024].
"""

import torch
import torch.nn.functional as F


def layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def example_inputs(tokens=512):
    x = torch.randn(tokens, 1024)
    torch._dynamo.mark_dynamic(x, 0)
    return x, torch.randn(1024), torch.randn(1024)
