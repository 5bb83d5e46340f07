from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, random, topk, wide
from tilewright import Tensor


def indexer(
    q: Annotated[Tensor, "t h d"], k: Annotated[Tensor, "s d"], w: Annotated[Tensor, "t h"]
) -> Tensor:
    score = (tw.relu(q @ k.T) * w[:, :, None]).sum(axis=1)
    return tw.topk(score, 2048).indices


def whole_numbers(*shape):
    """Small enough for every sum to be exact, so that there is one right answer, and it has ties."""
    return (random(*shape, dtype=np.int8) // 16).astype(bfloat16)


def reference(q, k, w):
    return topk((np.maximum(wide(q) @ wide(k).T, 0) * wide(w)[:, :, None]).sum(axis=1), 2048)[1]


@pytest.mark.parametrize("size", [1, 24, 64])
@pytest.mark.parametrize("heads", [1, 2, 3, 32])
def test_any_head_count_and_size(jit, heads, size):
    kernel = jit(indexer, dynamic="t s")
    for t, s in (0, 5), (2, 0), (3, 77), (1, 2500):
        q, k, w = whole_numbers(t, heads, size), whole_numbers(s, size), whole_numbers(t, heads)
        assert_equal(kernel(q, k, w), reference(q, k, w), np.int32)


@pytest.mark.parametrize(("t", "s"), [(1, 131072), (37, 5003)])
def test_the_real_models_sizes(t, s):
    q, k, w = whole_numbers(t, 64, 128), whole_numbers(s, 128), whole_numbers(t, 64)
    assert_equal(tw.jit(indexer, dynamic="t s")(q, k, w), reference(q, k, w), np.int32)


def test_other_activations_and_reductions(jit):
    q, k, w = random(3, 5, 24) / 5, random(333, 24), random(3, 5)
    largest, mean = jit(lambda q, k, w: ((tw.tanh(q @ k.T) * w[..., None]).max(1), tw.exp(q @ k.T).mean(1)))(
        q, k, w
    )
    assert_close(largest, (np.tanh(wide(q) @ k.T) * w[..., None]).max(1))
    assert_close(mean, np.exp(wide(q) @ k.T).mean(1))


def test_the_product_never_exists_in_memory(python):
    growth = python("""
        import resource
        from language.test_indexer import indexer, whole_numbers

        kernel = tw.jit(indexer, dynamic="t s")
        q, w = whole_numbers(256, 64, 128), whole_numbers(256, 64)
        k = np.tile(whole_numbers(1024, 128), (128, 1))
        kernel(q[:1], k[:1], w[:1])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        kernel(q, k, w)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) < 64 * 1024  # KiB; the scores alone would take twice that
