"""The Lightning Indexer, to export: `tilewright export indexer.py:indexer kernel`."""

from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor


@tw.jit(dynamic="t s")
def indexer(
    q: Annotated[Tensor, "t h d"], k: Annotated[Tensor, "s d"], w: Annotated[Tensor, "t h"]
) -> Tensor:
    with tw.label("score"):
        score = (tw.relu(q @ k.T) * w[:, :, None]).sum(axis=1)
    with tw.label("select"):
        best = tw.topk(score, 2048).indices
    return best


def example_inputs() -> tuple[object, ...]:
    rng = np.random.default_rng(0)
    q, k, w = (rng.standard_normal(shape, np.float32) for shape in ((4, 64, 128), (16384, 128), (4, 64)))
    return q.astype(tw.bfloat16), k.astype(tw.bfloat16), w
