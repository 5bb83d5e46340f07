"""cross_entropy(logits, labels): logits is float32 [tokens, 32000], for any number of tokens, and labels
is int64 [tokens], each from 0 to 31999. Return each token's loss, float32 [tokens]: the log of the sum of
the exponentials of its row, minus its label's logit.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def example_inputs(tokens: int = 64) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 32000), torch.randint(32000, (tokens,))
