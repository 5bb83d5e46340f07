import weakref
from typing import Annotated

import numpy as np
import pytest
import torch

import tilewright as tw
from support import DTYPES, type_name


@tw.jit(dynamic="...")
def increment(x):
    return x + 1


def test_every_type_comes_back_as_a_tensor(jit):
    dtypes = [getattr(torch, type_name(dtype)) for dtype in DTYPES]
    x = torch.arange(6.0).reshape(2, 3)
    results = jit(lambda x: tuple(x.astype(dtype) for dtype in dtypes))(x)
    for actual, dtype in zip(results, dtypes, strict=True):
        assert actual.dtype == dtype and torch.equal(actual.float(), x.to(dtype).float())
    names = ", ".join(f"x{i}" for i in range(len(dtypes)))
    total = jit(eval(f"lambda {names}: sum([{names}])"))(*results)
    assert torch.equal(total, sum(result.double() for result in results))


def test_strides_offsets_and_sizes(jit):
    @jit(dynamic="m n")
    def kernel(x: Annotated[torch.Tensor, "m n"]):
        return x + 1, x.sum()

    base = torch.arange(600 * 500).reshape(600, 500)
    for x in (
        base,
        base[3:9].T,
        base[1::7, 2::9],
        base[0, :5].expand(4, 5),
        base[:0],
        torch.empty(3, 0).long(),
    ):
        incremented, total = kernel(x)
        assert torch.equal(incremented, x + 1) and torch.equal(total, x.sum())


def test_one_tensor_among_arrays_makes_the_results_tensors(jit):
    kernel = jit(lambda a, b, dtype: (a + b).astype(dtype))
    ones = np.ones(2, np.float32)
    assert torch.equal(kernel(ones, torch.ones(2), torch.int8), torch.full((2,), 2, dtype=torch.int8))
    assert isinstance(kernel(ones, ones, torch.int8), np.ndarray)


def test_a_write_is_seen_by_autograd(jit):
    @jit
    def double(x):
        x *= 2

    weight, x = torch.ones(2, requires_grad=True), torch.tensor([1.0, 3.0])
    loss = (weight * x).sum()
    double(x)
    assert x.tolist() == [2, 6]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        y = torch.ones(2)
        double(y)
    assert y.tolist() == [2, 2]


def test_a_parameter_needs_no_grad(jit):
    kernel, weight = jit(lambda weight: weight * 2), torch.nn.Parameter(torch.ones(2))
    with pytest.raises(ValueError, match=r"'weight' requires grad.*no_grad"):
        kernel(weight)
    with torch.no_grad():
        assert kernel(weight).tolist() == [2, 2]


@pytest.mark.parametrize("items", [3, 300_000])
def test_a_result_can_be_resized(items):
    result = increment(torch.zeros(items))
    assert result.untyped_storage().nbytes() == 4 * items
    assert torch.equal(result.resize_(2 * items)[:items], torch.ones(items))


def test_a_large_results_memory_is_reused_only_when_nothing_else_can_see_it():
    x = torch.zeros(300_001)
    storage = weakref.ref(increment(x).untyped_storage())
    assert increment(x).untyped_storage() is storage()
    holders = [
        (lambda y: y[5:], lambda held: held),
        (lambda y: y.numpy(), torch.from_numpy),
        (lambda y: y.untyped_storage(), lambda held: torch.empty(0).set_(held)),
        (lambda y: y.__dlpack__(), torch.from_dlpack),
        (torch._lazy_clone, lambda held: held),
    ]
    for hold, read in holders:
        held = hold(increment(x))
        assert increment(x + 1).eq(2).all() and read(held).eq(1).all()
    for spoil in (torch.Tensor.share_memory_, torch.Tensor.numpy, lambda y: y.untyped_storage().resize_(8)):
        spoil(increment(x))
        storage = increment(x).untyped_storage()
        assert (storage.is_shared(), storage.resizable(), storage.nbytes()) == (False, True, x.nbytes)
        del storage


def test_a_result_that_is_larger_than_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="for a result"):
        increment(torch.zeros(1).expand(2**50))


def freed():
    x = torch.ones(4)[2:]
    x.untyped_storage().resize_(0)
    return x


BAD_TENSORS = {
    "device": (lambda: torch.ones(2, device="meta"), ValueError, "is on device meta"),
    "sparse": (lambda: torch.ones(2).to_sparse(), TypeError, "has layout torch.sparse_coo"),
    "negated": (
        lambda: torch.ones(2, dtype=torch.cfloat).conj().imag,
        ValueError,
        "is a lazily negated view",
    ),
    "dtype": (lambda: torch.ones(2, dtype=torch.cfloat), TypeError, "has dtype torch.complex64"),
    "freed": (freed, TypeError, "is a tensor with no data in memory"),
    "rank": (lambda: torch.ones((1,) * 7), ValueError, "has 7 axes"),
}


@pytest.mark.parametrize("case", BAD_TENSORS)
def test_a_bad_tensor_is_named(jit, case):
    make, error, message = BAD_TENSORS[case]
    with pytest.raises(error, match=f"argument 'keys' {message}"):
        jit(lambda keys: keys + 1)(make())


@pytest.mark.parametrize(
    "function", [lambda x: torch.exp(x), lambda x: torch.ones(2) + x, lambda x: x + torch.ones(2)]
)
def test_pytorch_cannot_be_used_inside_a_kernel(function):
    with pytest.raises(tw.CompileError, match=r"as (an argument|arguments)"):
        tw.jit(function).interpret(torch.ones(2))


def test_weights_may_lie_at_any_address_as_in_a_mapped_checkpoint(jit):
    aligned = torch.arange(48 * 40.0).reshape(48, 40) % 7
    w = torch.frombuffer(bytearray(4 * aligned.numel() + 1), dtype=torch.float32, offset=1).view(48, 40)
    w.numpy()[...] = aligned.numpy()
    x = torch.ones(9, 40)
    assert torch.equal(jit(lambda x, w: x @ w.T + w[:, 3])(x, w), x @ aligned.T + aligned[:, 3])
    with pytest.raises(ValueError, match="out: its data is not aligned"):
        jit(lambda out: out.__setitem__(0, 1))(w)
