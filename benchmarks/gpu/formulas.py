"""The operators in plain PyTorch. In float64 they are the references, and in bfloat16 the peers."""

import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, 1e-6)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def matmul(x: Tensor, w: Tensor) -> Tensor:
    return x @ w.T


def dense(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(functional.linear(x, w, bias))


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Of [batch, tokens, heads, size], with one query or as many as there are keys."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    out = functional.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)
    return out.transpose(1, 2)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q[None], k[None], v[None])[0]


def attention_by_groups(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The same in less memory."""
    groups = zip(*(x.chunk(k.shape[1], dim=1) for x in (q, k, v)), strict=True)
    return torch.cat([attention(*group) for group in groups], dim=1)


def paged_attention(q: Tensor, k: Tensor, v: Tensor, _starts: Tensor, _keys: Tensor, table: Tensor) -> Tensor:
    """Each request has one query, and fills its row of the table."""
    k, v = k[table].flatten(1, 2), v[table].flatten(1, 2)
    if q.dtype != torch.float64:
        return _attend(q[:, None], k, v)[:, 0]
    return torch.cat([attention(*request) for request in zip(q[:, None], k, v, strict=True)])


def _scores(q: Tensor, k: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None].to(q.dtype) @ (q @ k.mT).relu_())[:, 0]


def index_scores(q: Tensor, k: Tensor, weights: Tensor) -> Tensor:
    parts = zip(
        *(torch.split(x, 64 if q.dtype == torch.float64 else len(q)) for x in (q, weights)), strict=True
    )
    scores = torch.cat([_scores(part, k, part_weights) for part, part_weights in parts])
    key, query = (torch.arange(len(x), device=q.device) for x in (k, q))
    return scores.masked_fill(key > query[:, None] + (len(k) - len(q)), -torch.inf)


def indexer(q: Tensor, k: Tensor, weights: Tensor) -> Tensor:
    return index_scores(q, k, weights).topk(2048, sorted=False).indices


def paged_scores(q: Tensor, k: Tensor, weights: Tensor, *requests: Tensor) -> Tensor:
    return _scores(q, k[requests[-1]].flatten(1, 2), weights)


def paged_indexer(*inputs: Tensor) -> Tensor:
    return paged_scores(*inputs).topk(2048, sorted=False).indices


def sparse_attention(q: Tensor, kv: Tensor, indices: Tensor, scale: float) -> Tensor:
    rows = kv[indices]
    logits = (q @ rows.mT * scale).masked_fill(indices[:, None] < 0, -torch.inf)
    return logits.softmax(-1) @ rows[..., :512]


def kda_token(state: Tensor, *token: Tensor) -> Tensor:
    """Updates the states [..., key, value] in place."""
    q, k, v, g, beta = (x.to(state.dtype) for x in token)
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    decayed = state * g.exp()[..., None]
    correction = beta[..., None] * (v - (k[..., None] * decayed).sum(-2))
    state.copy_(decayed + k[..., None] * correction[..., None, :])
    out: Tensor = (q[..., None] * state).sum(-2) * q.shape[-1] ** -0.5
    return out.to(token[2].dtype)


def kda_chunk(state: Tensor, *tokens: Tensor) -> Tensor:
    """The same for several tokens at once, in the chunked form. They are [tokens, heads, ...]."""
    q, k, v, g, beta = (x.to(state.dtype).transpose(0, 1) for x in tokens)
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    g, beta = g.cumsum(1), beta[..., None]
    earlier_keys = (g[:, :, None] - g[:, None]).clamp(max=0).exp() * k[:, None]
    mixing = (beta * (k[:, :, None] * earlier_keys).sum(-1)).tril(-1)
    wanted = beta * (v - (k * g.exp()) @ state)
    corrections = torch.linalg.solve_triangular(mixing, wanted, upper=False, unitriangular=True)
    out: Tensor = (q * g.exp()) @ state + (q[:, :, None] * earlier_keys).sum(-1).tril() @ corrections
    state.copy_(state * g[:, -1, :, None].exp() + (k * (g[:, -1:] - g).exp()).mT @ corrections)
    scaled: Tensor = out * q.shape[-1] ** -0.5
    return scaled.transpose(0, 1).to(tokens[2].dtype)


def kda_step(*inputs: Tensor) -> Tensor:
    *token, states, slots = inputs
    own = states[slots]
    out = kda_token(own, *token)
    states[slots] = own
    return out


def _by_expert(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    if x.dtype != torch.float64:
        grouped: Tensor = torch._grouped_mm(x, w.mT, offs=ends)
        return grouped
    return torch.cat([rows @ own.T for rows, own in zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)])


def moe(x: Tensor, w_gate_up: Tensor, w_down: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w_down), device=x.device), right=True).int()
    gate, up = _by_expert(x[order // ids.shape[1]], w_gate_up, ends).chunk(2, dim=-1)
    outputs = _by_expert(functional.silu(gate) * up, w_down, ends)[order.argsort()]
    return (outputs.view(*ids.shape, -1) * weights[..., None]).sum(1).to(x.dtype)
