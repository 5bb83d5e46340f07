import copy
import gc
import inspect
import pickle
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
import torch

import tilewright as tw
from support import assert_equal, f32
from tilewright import Tensor


@tw.jit(dynamic="n s")
def affine(
    x: Annotated[Tensor, "n"],
    /,
    weights: dict[str, Annotated[Tensor, "n"]],
    scale: tw.Float,
    log: Annotated[Tensor, "s"],
    at: tw.Int = 0,
    *,
    negate=False,
):
    y = x * weights["w"] * scale + weights["b"]
    log[at] = y.sum()
    return -y if negate else y


@tw.jit(dynamic="...")
def total(tensors):
    return (tensors[0] * (1 + tw.arange(tensors[0].shape[-1]))).sum().astype(tw.float64)


def weights():
    return {"w": f32(1, 2), "b": f32(10, 20)}


def fast(bound, *args, **kwargs):
    """A call that must not be left to the kernel."""
    results = bound._fast.run(args, kwargs)
    assert results is not NotImplemented
    return results


def test_the_rest_go_by_position_or_by_name():
    log, x = f32(0, 0), f32(1, 1)
    bound = affine.bind(weights=weights(), log=log)
    assert list(inspect.signature(bound).parameters) == ["x", "scale", "at", "negate"]
    assert repr(bound) == "<tilewright kernel affine, bound to weights, log>"
    for _ in range(2):
        assert_equal(fast(bound, x, 2), [12, 24])
        assert_equal(fast(bound, x, at=1, scale=3, negate=True), [-13, -26])
        assert_equal(log, [36, 39])
        assert_equal(fast(bound.bind(x=x, scale=4, at=1)), [14, 28])
        assert_equal(bound.interpret(x, 5, 1), [15, 30])
        assert_equal(log, [36, 45])


def test_mistakes_are_those_of_a_plain_call():
    given, log, x = weights(), f32(0, 0), f32(1, 1)
    bound = affine.bind(weights=given, log=log)
    bound(x, 1)
    for call, error, message in [
        (lambda: bound(x), TypeError, "missing argument 'scale'"),
        (lambda: bound(x, 1, 0, True), TypeError, "takes 3 positional arguments but got 4"),
        (lambda: bound(x, 1, log=log), TypeError, "'log', which is bound already"),
        (lambda: bound(x, "1"), TypeError, r"'scale' is a tw\.Float"),
        (
            lambda: bound(f32(1, 2, 3), 1),
            ValueError,
            r"weights\['w'\]: dimension n is 2 at axis 0, but 3 in x",
        ),
        (lambda: bound(log, 1), ValueError, "log: the kernel writes to it, but it overlaps x"),
        (lambda: bound(x, 1, 2), IndexError, "2"),
        (lambda: bound.bind(log=log), TypeError, "bound already"),
        (lambda: affine.bind(x), TypeError, "by name"),
        (lambda: affine.bind(y=x), TypeError, "unexpected keyword argument 'y'"),
        (lambda: affine.bind(weights={"w": x.view("u4")}), TypeError, r"weights\['w'\]' has dtype uint32"),
        (lambda: affine.bind(weights={"w": x[None]}), ValueError, "needs rank 1"),
        (lambda: affine.bind(weights=given, log=given["b"])(x, 1), ValueError, r"overlaps weights\['b'\]"),
    ]:
        with pytest.raises(error, match=message):
            call()
    open_log = affine.bind(weights=given)
    open_log(x, 1, log)
    with pytest.raises(ValueError, match=r"log: the kernel writes to it, but it overlaps weights\['w'\]"):
        open_log(x, 1, given["w"])
    with pytest.raises(ValueError, match="overlaps x"):
        open_log(x, 1, x)


def test_a_write_is_seen_and_a_change_to_the_container_is_not():
    given, at = weights(), np.array(0)
    bound = affine.bind(weights=given, scale=1, log=(log := f32(0, 0)), at=at)
    assert_equal(bound(f32(1, 1)), [11, 22])
    given["w"][...], at[...] = 5, 1
    given["b"] = f32(0, 0)
    assert_equal(bound(f32(1, 1)), [15, 25])
    assert_equal(bound.interpret(f32(1, 1)), [15, 25])
    assert_equal(log, [33, 40])


def expected_total(x):
    x = x.detach().double().numpy() if isinstance(x, torch.Tensor) else x
    return (x * (1 + np.arange(x.shape[-1]))).sum()


def reallocate(x):
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(1 << 20)
    x.fill_(3)


TORCH_CHANGES = {
    "resize_": lambda x: x.resize_(300, 400).fill_(1),
    "shrink": lambda x: x.resize_(2, 2),
    "set_": lambda x: x.set_(torch.ones(3, 4)),
    "data": lambda x: setattr(x, "data", torch.ones(3, 4)),
    "dtype": lambda x: setattr(x, "data", x.double()),
    "transpose_": lambda x: x.t_(),
    "strides": lambda x: x.as_strided_((3, 4), (2, 1)),
    "offset": lambda x: x.as_strided_((3, 4), (4, 1), 2),
    "storage": reallocate,
    "share_memory_": lambda x: x.share_memory_().fill_(2),
    "swap_tensors": lambda x: torch.utils.swap_tensors(x, torch.ones(3, 4)),
}


@pytest.mark.parametrize("change", TORCH_CHANGES)
def test_a_tensor_that_becomes_other_memory_is_followed(change):
    x = torch.arange(20.0)[:12].view(3, 4).detach()
    bound = total.bind(tensors=[x])
    assert fast(bound) == expected_total(x)
    TORCH_CHANGES[change](x)
    assert fast(bound) == fast(bound) == expected_total(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_array_that_becomes_other_memory_is_followed():
    x = np.arange(12, dtype=np.float32).reshape(3, 4).copy()
    bound = total.bind(tensors=[x])
    for change in lambda: None, lambda: setattr(x, "shape", (4, 3)), lambda: x.resize(500, 5, refcheck=False):
        change()
        assert fast(bound) == expected_total(x)
    bound = affine.bind(x=f32(1, 1), weights=weights(), scale=1, log=(log := f32(0, 0)))
    bound()
    log.flags.writeable = False
    with pytest.raises(ValueError, match=r"log: .* read-only"):
        bound()


def test_six_axes_are_followed_too():
    x = torch.arange(64.0).view([2] * 6)
    bound = tw.jit(lambda x: x[0, 0, 0, 0, 0]).bind(x=x)
    assert bound().tolist() == [0, 1]
    x.as_strided_(x.shape, (32, 16, 8, 4, 1, 2))
    assert bound().tolist() == [0, 2]


def test_a_tensor_that_no_call_could_take_is_refused():
    base = torch.ones(3, 4)
    for owner, x in (base, base[:]), [torch.nn.Parameter(torch.ones(3, 4), requires_grad=False)] * 2:
        bound = total.bind(tensors=[x])
        assert bound() == 30
        owner.requires_grad_()
        with torch.no_grad():
            assert fast(bound) == fast(total.bind(tensors=[x])) == 30
        with pytest.raises(ValueError, match=r"'tensors\[0\]' requires grad"):
            bound()
    bound = total.bind(tensors=[x := torch.ones(3, 4)])
    bound()
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=r"'tensors\[0\]' is a tensor with no data"):
        bound()
    torch.utils.swap_tensors(x, torch.ones(3, 4, device="meta"))
    with pytest.raises(ValueError, match=r"'tensors\[0\]' is on device meta"):
        bound()


def test_pytorch_learns_of_writes():
    log = torch.zeros(2)
    bound = affine.bind(weights=weights(), log=log)
    for _ in range(2):
        version = log._version
        assert isinstance(fast(bound, f32(1, 1), 1), torch.Tensor) and log._version > version
    clone = log._lazy_clone()
    bound(f32(1, 1), 2)
    assert (log[0], clone[0]) == (36, 33)


def test_tensors_from_inference_mode(python):
    script = """
        import torch
        with torch.inference_mode():
            x = torch.zeros(1)
            bound = tw.jit(lambda x: x.__iadd__(1)).bind(x=x)
            bound._fast.run((), {})
        print(bound._fast.run((), {}).item())
    """
    assert python(script) == "2.0"


def test_python_values_are_followed():
    config = types.SimpleNamespace(scale=2)
    bound = tw.jit(lambda x: x * config.scale).bind(x=f32(1))
    for config.scale in 2, 2, 3, 2:
        assert_equal(fast(bound), [config.scale])


def test_within_a_kernel():
    constants, arrays = affine.bind(scale=2, negate=True), affine.bind(weights=weights())
    kernel = tw.jit(lambda x, w, log: constants.bind(weights=w)(x, log))
    assert_equal(kernel.interpret(f32(1, 1), weights(), f32(0)), [-12, -24])
    with pytest.raises(tw.CompileError, match=r"bound tensor 'weights\['w'\]'.*bind the outer kernel"):
        tw.jit(lambda x, log: arrays(x, 1, log)).interpret(f32(1, 1), f32(0))


def test_threads_share_one():
    bound = affine.bind(weights={name: torch.from_numpy(x) for name, x in weights().items()})

    def work(scale):
        return {
            tuple(bound(f32(1, 1), scale, f32(0, 0), negate=i % 2 == 1).abs().tolist()) for i in range(200)
        }

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{(10 + scale, 20 + 2 * scale)} for scale in range(4)]


def test_it_keeps_its_tensors_alive_and_no_longer():
    class Model:
        def act(self, x):
            return x + 1

    def use():
        model = Model()
        model.step = tw.jit(lambda x, act: act(x)).bind(x=f32(1), act=model.act)
        assert model.step() == model.step() == 2
        return weakref.ref(model), weakref.ref(model.step._tensors["x"])

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_deep_copy_has_tensors_of_its_own():
    given = weights()
    bound = affine.bind(weights=given, scale=1, log=f32(0, 0))
    copies = copy.deepcopy(bound), pickle.loads(pickle.dumps(bound))
    given["b"][...] = 0
    assert [each(f32(1, 1)).tolist() for each in (bound, *copies)] == [[1, 2], [11, 22], [11, 22]]
