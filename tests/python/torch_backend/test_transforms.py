"""Under PyTorch's modes and transforms, and on its subclasses, a call is right or refused."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
from tilewright import Tensor
from tilewright.torch import custom_op

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|performance drop)")

X, Y = torch.tensor([1.0, 2, 3]), torch.tensor([-4.0, 5, 0.5])


@tw.jit(dynamic="n")
def square(x: Annotated[Tensor, "n"]):
    return x * x


@tw.jit
def add_to(total, x) -> None:
    total += x


SQUARES = {
    "kernel": lambda: square,
    "interpreter": lambda: square.interpret,
    "operator": lambda: custom_op(square, "transforms::square"),
    "graph": lambda: torch.compile(lambda x: x * x, backend="tilewright"),
}


@pytest.fixture(params=SQUARES)
def call(request):
    torch.compiler.reset()
    function = SQUARES[request.param]()
    assert torch.equal(function(X), X * X)  # so that a graph has been compiled
    return function


@pytest.fixture(params=["kernel", "operator"])
def write(request):
    return add_to if request.param == "kernel" else custom_op(add_to, "transforms::add_to", mutates="total")


without_graph = pytest.mark.parametrize("call", ["kernel", "interpreter", "operator"], indirect=True)


def by_duals(f):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(X, torch.ones(3)))).tangent


DERIVATIVES = {
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum())(X),
    "grad of vmap": lambda f: torch.func.grad(lambda x: torch.vmap(f)(x[None]).sum())(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (torch.ones(3),))[1],
    "jacfwd": lambda f: torch.func.jacfwd(f)(X).diag(),
    "duals": by_duals,
    "outer grad": lambda f: torch.func.grad(lambda x: torch.func.grad(lambda y: (y * f(x)).sum())(Y).sum())(
        X
    ),
    "outer jvp": lambda f: torch.func.jvp(
        lambda x: torch.func.jvp(lambda y: y * f(x), (Y,), (torch.ones(3),))[1], (X,), (torch.ones(3),)
    )[1],
}


@without_graph
@pytest.mark.parametrize("how", DERIVATIVES)
def test_a_derivative_is_refused(call, how):
    with pytest.raises(ValueError, match=r"'x' (requires grad|has a tangent), but kernels have no"):
        DERIVATIVES[how](lambda x: x + call(x))


@pytest.mark.parametrize("call", ["graph"], indirect=True)
@pytest.mark.parametrize("how", ["grad", "jvp", "duals"])
def test_a_derivative_through_a_graph_is_right_or_refused(call, how):
    try:
        found = DERIVATIVES[how](lambda x: x + call(x))
    except (ValueError, RuntimeError):
        return
    assert torch.equal(found, 1 + 2 * X)


def test_a_run_time_float_that_needs_a_gradient_is_refused():
    @tw.jit
    def scaled(x, scale: tw.Float):
        return x * scale

    with pytest.raises(ValueError, match="'scale' requires grad"):
        scaled(X, torch.tensor(2.0, requires_grad=True))
    with pytest.raises(ValueError, match="'scale' has a tangent"):
        torch.func.jvp(lambda s: scaled(X, s), (X[0],), (X[0],))


@without_graph
def test_what_a_derivative_does_not_pass_through_may_be_a_kernel(call):
    for derive in (DERIVATIVES["grad"], DERIVATIVES["jvp"], by_duals):
        assert torch.equal(derive(lambda x: x * call(Y) + call(x.detach())), Y * Y)


def test_an_autograd_function_may_supply_the_derivatives():
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda x: square(x))
        setup_context = staticmethod(lambda context, inputs, _: setattr(context, "x", inputs[0].detach()))
        backward = jvp = staticmethod(lambda context, change: 2 * context.x * change)

    for how in ("grad", "jvp", "duals"):
        assert torch.equal(DERIVATIVES[how](Square.apply), 2 * X)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


RECORDERS = {
    "make_fx": lambda f: make_fx(f)(X),
    "symbolic make_fx": lambda f: make_fx(f, tracing_mode="symbolic")(X),
    "make_fx before dispatch": lambda f: make_fx(f, pre_dispatch=True)(X),
    "jit.trace": lambda f: jit_trace(f, X),
    "export": lambda f: torch.export.export(Module(f), (X,)).module(),
}


@without_graph
@pytest.mark.parametrize("how", RECORDERS)
def test_a_trace_records_the_call(call, how):
    assert torch.equal(RECORDERS[how](lambda x: call(x + 1) - 1)(Y), (Y + 1) ** 2 - 1)


@pytest.mark.parametrize("how", RECORDERS)
def test_a_trace_records_a_write(write, how):
    def model(x):
        total = torch.ones(3)
        write(total, x)
        return total * 2

    assert torch.equal(RECORDERS[how](model)(Y), (Y + 1) * 2)


@without_graph
def test_vmap_functionalize_and_fake_tensors_work(call):
    both = torch.stack([X, Y])
    assert torch.equal(torch.vmap(call, in_dims=1, out_dims=1)(both.T.contiguous()), both.T**2)
    assert torch.equal(torch.func.functionalize(lambda x: call(x.clone().add_(1)))(X), (X + 1) ** 2)
    with FakeTensorMode() as mode:
        fake = call(mode.from_tensor(X).double())
    assert (fake.fake_mode, fake.shape, fake.dtype) == (mode, (3,), torch.float64)


def test_a_write_that_a_transform_cannot_follow_is_refused(write):
    for transform in (torch.vmap, torch.func.functionalize):
        with pytest.raises(RuntimeError):
            transform(lambda x: write(x, x + 1) or x)(torch.ones(2, 3))


class Tagged(torch.Tensor):
    pass


def test_subclasses_see_the_call(call):
    found = call(TwoTensor(X, Y))
    assert torch.equal(found.a, X * X) and torch.equal(found.b, Y * Y)
    found = call(X.as_subclass(Tagged))
    assert type(found) is Tagged and found.tolist() == [1, 4, 9]
    with torch.no_grad():
        assert torch.equal(call(torch.nn.Parameter(X)), X * X)


def test_a_write_to_a_wrapper_reaches_its_parts_and_its_version(write):
    total = TwoTensor(X.clone(), Y.clone())
    version = total._version
    write(total, TwoTensor(Y, Y))
    assert torch.equal(total.a, X + Y) and torch.equal(total.b, 2 * Y) and total._version > version


@without_graph
def test_modes_see_one_operator(call):
    seen = []

    def watch(_mode, function, _types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **kwargs or {})

    for base, method in (
        (TorchDispatchMode, "__torch_dispatch__"),
        (TorchFunctionMode, "__torch_function__"),
    ):
        seen.clear()
        with type("Watching", (base,), {method: watch})():
            found = call(X)
        assert torch.equal(found, X * X) and sum("square" in name for name in seen) == 1


def test_a_default_device_and_autocast_change_nothing(call):
    for context in (torch.device("cpu"), torch.device("meta"), torch.autocast("cpu")):
        with context:
            found = call(Y)
        assert torch.equal(found, Y * Y)


def test_a_graph_follows_autocast(interpreted):
    def model(x):
        return (x @ x.T).softmax(1)

    x = torch.tensor([[1.001, 2], [0.5, 0.25]])
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.compile(model, backend="tilewright")(x), model(x))


class Parts(NamedTuple):
    head: Tensor
    total: Tensor


def test_every_kind_of_argument_and_result_survives_a_trace():
    @tw.jit
    def parts(x, table, count: tw.Int, absent=None, *, scale: tw.Float = 2.0, how=(tw.relu, tw.abs)):
        return Parts(how[0](x[:count]) * scale, how[1](x + table).sum())

    def model(x):
        found = parts.interpret(x, np.arange(3, dtype=np.float32)[::-1], 2)
        return found.head, found.total

    assert [y.tolist() for y in make_fx(model)(X)(Y)] == [[0, 10], 8.5]
    with pytest.raises(TypeError, match="'total' is a NumPy array"):
        make_fx(lambda x: add_to(np.zeros(3, np.float32), x))(X)
    with pytest.raises(TypeError, match=r"'count' is a tw\.Int, whose value torch\.jit\.trace would freeze"):
        jit_trace(lambda x: parts(x, x, x.shape[0] - 1).head, X)


def test_a_kernel_may_be_called_from_compiled_code(kernels):
    @tw.jit
    def cube(x):
        return x * x * x

    model = torch.compile(lambda x: cube.interpret(x + 1) - 1, backend="tilewright")
    for x in (X, Y):
        assert torch.equal(model(x), (x + 1) ** 3 - 1)
    assert len(kernels) == 2
