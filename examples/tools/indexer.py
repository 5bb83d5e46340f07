"""A kernel for the tools to work on. Try these here:

tilewright explain indexer.py:indexer
tilewright profile indexer.py:indexer
tilewright verify indexer.py:indexer --reference reference.py:indexer
"""

from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor


@tw.jit(dynamic="t s")
def indexer(
    q: Annotated[Tensor, "t h d"], k: Annotated[Tensor, "s d"], w: Annotated[Tensor, "t h"]
) -> Tensor:
    """For each query, its 32 best keys."""
    with tw.label("score"):
        score = (tw.relu(q @ k.T) * w[:, :, None]).sum(axis=1)
    with tw.label("select"):
        return tw.topk(score, 32).indices


def example_inputs():
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape, np.float32) for shape in [(16, 8, 64), (4096, 64), (16, 8)])
