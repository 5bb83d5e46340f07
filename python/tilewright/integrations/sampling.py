"""Seeded sampling, which both engines leave to compiled kernels that they lack here."""

import numpy as np
from torch import Tensor


def draw(logits: Tensor, seed: int, position: int) -> int:
    """A token from the softmax of a row. The noise depends on nothing else, such as the rest of a batch."""
    noise = np.random.default_rng([seed % 2**64, position]).gumbel(size=len(logits))
    return int((logits.double().numpy() + noise).argmax())
