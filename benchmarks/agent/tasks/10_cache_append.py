"""cache_append(k_cache, v_cache, k, v, slots): write new keys and values into their caches, in place, and
return nothing. The caches are float32 [1024, 8, 128]; k and v are float32 [tokens, 8, 128], for any
number of tokens up to 1024; and slots is int64 [tokens], distinct, each from 0 to 1023. Row slots[t] of
v_cache becomes v[t]. That row of k_cache becomes k[t], with each head divided by the square root of (the
mean of its squares + 1e-6).
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def cache_append(k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, slots: Tensor) -> None:
    k_cache[slots] = F.rms_norm(k, (k.shape[-1],), eps=1e-6)
    v_cache[slots] = v


def example_inputs(tokens: int = 64) -> tuple[Tensor, ...]:
    new = torch.randn(tokens, 8, 128), torch.randn(tokens, 8, 128), torch.randperm(1024)[:tokens]
    return torch.randn(1024, 8, 128), torch.randn(1024, 8, 128), *new
