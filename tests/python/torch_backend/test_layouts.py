"""Strides, offsets and storage of results, on which a graph's views and its caller rely."""

import pytest
import torch

from tilewright.torch import coverage


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


@torch.library.custom_op("layouts::negate", mutates_args=["x"])
def negate(x: torch.Tensor) -> None:
    x.neg_()


def written_by_an_operator(x):
    x[:, 0] += 100
    negate(x[1, 1:])
    return x.sum(0)


def written_by_strides(x):
    x.mul_(2)
    x.as_strided((2,), (8,)).add_(1)


def read_by_strides(x):
    x[0] = 1
    return x.as_strided((3,), (1,), 15) + 0


def scattered(x):
    return x.select_scatter(x[0] * 2, 0, 1), x.slice_scatter(x[:, :1] + 1, 1, 0, 1)[1:]


def written_inside(x):
    y = (x * 2)[1:, ::2]
    y[0, 1:] = -1
    return y, y.as_strided((2,), (1,)) + 0


PARTS = {
    "gaps": lambda whole: whole[:, 1:5],
    "an offset": lambda whole: whole[1:4],
    "the start": lambda whole: whole[:2],
    "steps of a transpose": lambda whole: whole.T[1::2, 1:],
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    "model", [written_by_an_operator, written_by_strides, read_by_strides, scattered, written_inside]
)
def test_part_of_a_tensor_keeps_its_place_in_the_whole(model, part, interpreted):
    ours, theirs = (torch.arange(48.0).view(6, 8) for _ in range(2))
    found, expected = compiled(model, fullgraph=True)(PARTS[part](ours)), model(PARTS[part](theirs))
    torch.testing.assert_close(found, expected, check_stride=True)
    torch.testing.assert_close(ours, theirs)


def test_one_graph_serves_parts_at_any_offset(interpreted):
    ours, theirs = (torch.arange(72.0).view(3, 4, 6) for _ in range(2))
    run = compiled(written_by_an_operator)
    for part in range(3):
        torch.testing.assert_close(run(ours[part]), written_by_an_operator(theirs[part]))
    torch.testing.assert_close(ours, theirs)


def test_a_write_to_part_of_a_cache_is_compiled_and_does_not_clone_the_rest(interpreted):
    def step(cache, x):
        cache[1, 2:4] = x.exp()
        return cache.sum(0)

    whole = torch.zeros(5, 3, 8)
    assert not coverage(step, whole[2, :, :6], torch.zeros(2)).others
    assert whole.nonzero().tolist() == [[2, 1, 2], [2, 1, 3]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_axis_of_size_one_has_pytorchs_stride(dynamic, interpreted):
    def model(x):
        return x.clone(memory_format=torch.channels_last), x[:, :1].clone(memory_format=torch.channels_last)

    x = torch.randn(2, 3, 1, 5)
    found, expected = compiled(model, dynamic=dynamic)(x), model(x)
    torch.testing.assert_close(found, expected)
    assert [y.stride() for y in found] == [y.stride() for y in expected]


BROADCASTS = {
    "a quotient": lambda x, y: x.view(-1, 4) * y,
    "a difference": lambda x, y: x[3:, None][: x.shape[0] // 4] + y,
    "an expansion": lambda x, y: x.view(-1, 4).expand(y.shape[0], 4).sum(0),
    "a range": lambda x, y: torch.where(torch.arange(x.shape[0] // 4)[:, None] >= 0, y, 0),
    "a result of PyTorch's": lambda x, y: torch.max_pool1d(x[None], 4).T - y,
    "a store": lambda x, y: y.clone().copy_(x.view(-1, 4)),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_a_computed_size_that_is_one_broadcasts(name, interpreted):
    model = BROADCASTS[name]
    run = compiled(model, dynamic=True)
    for items, rows in ((12, 3), (4, 3), (4, 5), (8, 2)):
        x, y = torch.arange(float(items)), torch.randn(rows, 4)
        torch.testing.assert_close(run(x, y), model(x, y))


def test_every_result_can_be_resized_and_is_no_view(interpreted):
    def model(x):
        return x + 1, x.T * 2, x.bfloat16()

    for result in (*compiled(model)(torch.ones(2, 3)), compiled(lambda: torch.arange(3).exp())()):
        assert not result._is_view()
        assert torch.ones(50, dtype=result.dtype, out=result.resize_(0)).tolist() == [1] * 50
