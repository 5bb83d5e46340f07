"""kda(q, k, v, g, beta, state): Kimi Delta Attention, in float32, for any number of tokens. q, k, v and g
are [tokens, 8, 128], for 8 heads; g, the logarithm of the decay, is between -5 and 0; beta is [tokens,
8], between 0 and 1; and state is [8, 128, 128], by head, key channel and value channel, and is not
changed. First divide each head of q and of k by sqrt(its sum of squares + 1e-6), and multiply q by
128^-0.5. Then for each token in order, in each head, with S starting as the state: multiply row i of S by
exp(g[i]); add to S the outer product of beta * k and (v - S^T k); and output S^T q. Return the outputs
[tokens, 8, 128] and the last S [8, 128, 128].
"""

import torch
from torch import Tensor


def l2norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).sum(dim=-1, keepdim=True) + 1e-6)


def kda(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The gated delta rule, with a decay for each key channel."""
    tokens, _, size = q.shape
    q, k = l2norm(q) * size**-0.5, l2norm(k)
    out = torch.empty_like(v)
    for t in range(tokens):
        state = state * g[t].exp().unsqueeze(-1)
        error = v[t] - (state * k[t].unsqueeze(-1)).sum(dim=-2)
        state = state + torch.einsum("hk,hv->hkv", beta[t, :, None] * k[t], error)
        out[t] = torch.einsum("hk,hkv->hv", q[t], state)
    return out, state


def example_inputs(tokens: int = 64) -> tuple[Tensor, ...]:
    q, k, v, gate = (torch.randn(tokens, 8, 128) for _ in range(4))
    return q, k, v, -5 * torch.sigmoid(gate - 3), torch.rand(tokens, 8), torch.randn(8, 128, 128)
