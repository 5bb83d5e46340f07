"""selective_scan(x, dt, a, b, c): Mamba's selective scan in float32, for any number of tokens. x and dt
are [tokens, 512], with dt positive; a is [512, 16] and negative; b and c are [tokens, 16]. The state h is
[512, 16] and starts at zero. For each token t in order, h[d, n] becomes exp(dt[t, d] * a[d, n]) * h[d, n]
+ dt[t, d] * x[t, d] * b[t, n], and then y[t, d] is the sum over n of h[d, n] * c[t, n]. Return y, which
is [tokens, 512].
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    h = torch.zeros_like(a)
    ys = []
    for t in range(len(x)):
        decay = torch.exp(dt[t, :, None] * a)
        h = decay * h + (dt[t] * x[t])[:, None] * b[t]
        ys.append(h @ c[t])
    return torch.stack(ys)


def example_inputs(tokens: int = 64) -> tuple[Tensor, ...]:
    x, dt = torch.randn(tokens, 512), F.softplus(torch.randn(tokens, 512) - 2)
    b, c = torch.randn(tokens, 16), torch.randn(tokens, 16)
    return x, dt, -torch.randn(512, 16).exp(), b, c
