"""sparse_attention(q, kv, indices, scale=0.135): DeepSeek's sparse attention over a latent cache, in
float32. q is [tokens, 32, 576] and kv is [keys, 576], for any numbers of tokens and keys. indices is
int64 [tokens, 256]: the rows of kv that each token attends to, with -1 for padding, and at least one real
row. All heads share them. A score is scale times the dot product of a head's query with a whole row; the
softmax is over the token's real rows; and the values are the first 512 columns of those rows. The result
is [tokens, 32, 512].
"""

import torch
from torch import Tensor


def sparse_attention(q: Tensor, kv: Tensor, indices: Tensor, scale: float = 0.135) -> Tensor:
    selected = kv[indices.clamp(min=0)]
    scores = torch.einsum("thd,tkd->thk", q, selected) * scale
    scores = scores.masked_fill(indices[:, None, :] < 0, float("-inf"))
    return torch.einsum("thk,tkd->thd", scores.softmax(dim=-1), selected[..., :512])


def example_inputs(tokens: int = 8, keys: int = 4096) -> tuple[Tensor, ...]:
    q, kv = torch.randn(tokens, 32, 576) / 4, torch.randn(keys, 576)
    indices = torch.randint(keys, (tokens, 256))
    indices[torch.arange(256) >= torch.randint(192, 257, (tokens, 1))] = -1
    return q, kv, indices
