"""Indexing by an `arange` is compiled as slicing, and still means what it does in PyTorch."""

import random

import pytest
import torch

from tilewright.torch import coverage

X = torch.arange(4 * 5 * 6 * 7.0).view(4, 5, 6, 7)


def random_index(rng, size):
    """Source for a subscript that broadcasts with any other to within [2, 2, 4]."""
    shape = rng.choice([(), (1,), (4,), (1, 4), (2, 1), (2, 1, 1), (2, 2, 1)])
    count = torch.Size(shape).numel()
    kinds = [f"torch.arange({count}).view({shape})"] * 3
    return rng.choice([*kinds, f"(torch.arange({count}) * 3 % {size} - 2).view({shape})", ":"])


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.long) for s in range(1, 12))])
def test_ranges_among_other_indices(seed, interpreted):
    rng = random.Random(seed)
    keys = [", ".join(random_index(rng, size) for size in X.shape[: rng.randint(1, 4)]) for _ in range(25)]
    model = eval(f"lambda x: [{', '.join(f'x[{key}]' for key in keys)}]", {"torch": torch})
    for key, found, expected in zip(
        keys, torch.compile(model, backend="tilewright")(X), model(X), strict=True
    ):
        assert torch.equal(found, expected), key


def test_the_result_is_a_copy(interpreted):
    def model(x):
        return x[torch.arange(4)]

    assert torch.compile(model, backend="tilewright")(X).data_ptr() != X.data_ptr()
    assert coverage(model, X).share == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_range_that_is_too_long_is_an_error(dynamic, interpreted):
    def model(x, y):
        return x[:, torch.arange(len(y))] + y[:, None, None]

    run = torch.compile(model, backend="tilewright", dynamic=dynamic)
    assert torch.equal(run(X, torch.ones(3)), X[:, :3] + 1)
    with pytest.raises(IndexError):
        run(X, torch.ones(9))
