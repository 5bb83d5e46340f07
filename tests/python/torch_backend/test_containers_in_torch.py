from dataclasses import dataclass
from typing import Annotated

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright as tw
import tilewright.torch
from tilewright import Tensor


@dataclass
class State:
    weights: list[Annotated[Tensor, "n"]]
    out: dict[str, Annotated[Tensor, "n"]]
    shift: tw.Int


@tw.jit(dynamic="n")
def update(state: State, x):
    y = state.weights[0] * state.weights[-1] + state.shift
    state.out["it's"][...] = y
    return {"y": [y + x], "name": "update"}


def state_of(w, out, count=2):
    return State([w] * count, {"it's": out}, 1)


@pytest.mark.parametrize("count", [2, 70])
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_a_graph_records_the_leaves_and_their_writes(count, mode):
    def function(w, out, x):
        return update.bind(state=state_of(w, out, count))(x)["y"][0]

    graph = make_fx(function, tracing_mode=mode)(torch.ones(3), torch.zeros(3), torch.ones(()))
    w, out = torch.arange(5.0), torch.zeros(5)
    assert torch.equal(graph(w, out, torch.tensor(2.0)), w * w + 3) and torch.equal(out, w * w + 1)


def test_a_mode_sees_bound_tensors():
    out = torch.zeros(3)
    bound = update.bind(state=state_of(torch.ones(3), out), x=2)
    assert bound()["y"][0].tolist() == [4, 4, 4]
    out.zero_()
    with FakeTensorMode(allow_non_fake_inputs=True):
        results = bound()
    assert results["name"] == "update" and results["y"][0].fake_mode and not out.any()


def test_a_subclass_within_a_container_sees_the_call():
    class Noting(torch.Tensor):
        pass

    state = state_of(torch.ones(3).as_subclass(Noting), torch.zeros(3))
    for results in update(state, 2), update.bind(state=state)(2):
        assert type(results["y"][0]) is Noting and results["y"][0].tolist() == [4, 4, 4]


def test_compiled_code_calls_them():
    state = state_of(torch.ones(3), torch.zeros(3))
    bound = update.bind(state=state)
    function = torch.compile(lambda x: bound(x + 1)["y"][0] * update(state, x)["y"][0], backend="eager")
    for x in 1.0, 2.0:
        assert function(torch.tensor(x)).tolist() == [(3 + x) * (2 + x)] * 3


def test_pytorch_s_own_tuples():
    kernel = tw.jit(lambda best, shape: (best, best.values.reshape(shape)))
    best, column = kernel.interpret(torch.eye(2).max(0), torch.Size([2, 1]))
    assert type(best) is torch.return_types.max and best.indices.tolist() == [0, 1] and column.shape == (2, 1)


def test_a_custom_operator_takes_lists():
    @tw.jit
    def add_to_all(caches: list[Tensor], x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        for cache in caches:
            cache += x
        return x + 1, (x + 2, x + 3)

    operator = tilewright.torch.custom_op(add_to_all, "containers::add_to_all", mutates="caches")
    caches = [torch.zeros(2), torch.ones(2)]
    function = torch.compile(lambda caches, x: sum(operator(caches, x)), backend="aot_eager", fullgraph=True)
    assert function(caches, torch.ones(2)).tolist() == [9, 9]
    assert [cache.tolist() for cache in caches] == [[1, 1], [2, 2]]
    with pytest.raises(ValueError, match="writes to 'caches': list that"):
        tilewright.torch.custom_op(add_to_all, "containers::undeclared")(caches, torch.ones(2))
    with pytest.raises(TypeError, match="cannot pass the parameter 'state'"):
        tilewright.torch.custom_op(update)


def test_an_accelerator_s_launcher_gets_the_leaves(monkeypatch):
    calls = []
    monkeypatch.setattr("tilewright.accelerators.run", lambda _, *call: calls.append(call) or ("result",))
    w, out = torch.ones(3, device="meta"), torch.ones(3, device="meta")
    assert update.bind(state=state_of(w, out))(2) == {"y": ["result"], "name": "update"}
    ((name, device, values),) = calls
    assert (name, device.type) == ("state.weights[0]", "meta")
    assert list(map(id, values[:3])) == [id(w), id(w), id(out)] and values[3:] == [1]
