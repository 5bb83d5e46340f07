"""sparse_attention(q, kv, indices, scale=0.135): DeepSeek's sparse attention over a latent cache, in
float32. q is [tokens, 32, 576] and kv is [keys, 576], for any numbers of tokens and keys. indices is
int64 [tokens, 256]: the rows of kv that each token attends to, with -1 for padding, and at least one real
row. All heads share them. A score is scale times the dot product of a head's query with a whole row; the
softmax is over the token's real rows; and the values are the first 512 columns of those rows. The result
is [tokens, 32, 512].
"""

import torch


def sparse_attention(q, kv, indices, scale=0.135):
    selected = kv[indices.clamp(min=0)]
    scores = torch.einsum("thd,tkd->thk", q, selected) * scale
    scores = scores.masked_fill(indices[:, None, :] < 0, float("-inf"))
    return torch.einsum("thk,tkd->thd", scores.softmax(dim=-1), selected[..., :512])


def example_inputs(tokens=8, keys=4096):
    q, kv = torch.randn(tokens, 32, 576) / 4, torch.randn(keys, 576)
    indices = torch.randint(keys, (tokens, 256))
    indices[torch.arange(256) >= torch.randint(192, 257, (tokens, 1))] = -1
    for tensor in (q, kv, indices):
        torch._dynamo.mark_dynamic(tensor, 0)
    return q, kv, indices
