import collections
import dataclasses
import enum
import functools
import gc
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, f32, random, wide
from tilewright import Tensor
from tilewright.language import trees


@dataclass
class Layer:
    w: Annotated[Tensor, "d d"]
    cache: Annotated[Tensor, "s d"]
    gain: tw.Float = 1.0
    bias: Annotated[Tensor, "d"] = None
    heads: int = 2

    def __call__(self, x):
        x = tw.tanh(x @ self.w) * self.gain
        return x if self.bias is None else x + self.bias


class Pair(NamedTuple):
    k: Annotated[Tensor, "s"]
    n: tw.Int


def step(x: Annotated[Tensor, "t d"], start: tw.Int, layers: list[Layer]):
    for layer in layers:
        x = x + layer(x)
        layer.cache[start : start + x.shape[0]] = x
    return {"hidden": x, "rows": [x[0], (x[-1], None)]}


def layers_of(count, s):
    return [Layer(random(4, 4, seed=i), np.zeros((s, 4), np.float32), 0.5 + i) for i in range(count)]


def test_a_list_of_layers_with_dynamic_caches(jit):
    kernel = jit(step, dynamic="t s")
    for t, s in (2, 5), (3, 9):
        layers, x = layers_of(2, s), random(t, 4)
        layers[1].bias = random(4)
        results, expected = kernel(x, 1, layers), wide(x)
        for layer in layers:
            bias = 0 if layer.bias is None else layer.bias
            expected = expected + np.tanh(expected @ layer.w) * layer.gain + bias
            assert_close(layer.cache, np.pad(expected, [(1, s - t - 1), (0, 0)]))
        assert list(results) == ["hidden", "rows"] and results["rows"][1][1] is None
        assert_close(results["hidden"], expected)
        assert_close(results["rows"][1][0], expected[-1])


def test_dynamic_leaves_share_one_trace_with_no_guard_on_their_containers():
    kernel = tw.jit(step, dynamic="t s")
    few = kernel._specialise(random(2, 4), 0, layers_of(3, 5))
    assert kernel._specialise(random(7, 4), 1, layers_of(3, 9)) is few
    assert len(kernel._specialise(random(2, 4), 0, layers_of(20, 5)).guards) == len(few.guards)


def test_a_method_of_a_dataclass_is_guarded(monkeypatch):
    @dataclass(slots=True)
    class Scaled:
        x: Tensor

        def get(self):
            return self.x * 2

    kernel = tw.jit(lambda s: s.get())
    assert_equal(kernel.interpret(Scaled(f32(1))), [2])
    monkeypatch.setattr(Scaled, "get", lambda self: self.x * 3)
    assert_equal(kernel.interpret(Scaled(f32(1))), [3])


Colour = enum.Enum("Colour", "red green")


@pytest.mark.filterwarnings("ignore:kernel .* specialised")
def test_each_structure_has_its_own_specialisation_and_comes_back_as_it_went_in():
    traces = []
    kernel = tw.jit(lambda tree: traces.append(1) or tree)
    Named = collections.namedtuple("Named", "a b")

    def cases():
        a, b = f32(1), f32(2)
        moved = collections.OrderedDict(a=a, b=b)
        moved.move_to_end("a")
        sequences = [a, b], (a, b), Named(a, b), [[a], b], [[a, b]], [a, b, []], [a, None], [a, "b"], [], {}
        dicts = {"a": a, "b": b}, {"b": b, "a": a}, {1: a}, {True: a}, {(1, "k"): a, Colour.red: b, None: a}
        special = collections.OrderedDict(a=a, b=b), moved
        return *sequences, *dicts, *special, *(collections.defaultdict(f, a=a) for f in (list, dict))

    for tree in (*cases(), *cases()):
        assert repr(kernel.interpret(tree)) == repr(tree)
    assert len(traces) == len(cases())


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"frozen": True}, {"frozen": True, "slots": True}])
def test_a_dataclass_is_copied_without_its_constructor(options):
    @dataclass(**options)
    class Base:
        z: Tensor
        act: object = tw.relu

    @dataclass(**options)
    class State(Base):
        count: int = 3
        double: Tensor = field(init=False)
        never: int = field(init=False, repr=False)

        def __post_init__(self):
            assert isinstance(self.z, np.ndarray)
            object.__setattr__(self, "double", self.z * 2)

    state = State(f32(-1, 2))
    assert [path for path, _ in trees.flatten(state)[0]] == [".z", ".act", ".count", ".double"]
    back, total = tw.jit(lambda s: (s, s.act(s.z) + s.double * s.count)).interpret(state)
    assert_equal(total, [-6, 14])
    assert repr(back) == repr(state) and back.z is not state.z and not hasattr(back, "never")


def test_other_attributes_and_cached_properties():
    @dataclass
    class Weights:
        w: Tensor

        @functools.cached_property
        def square(self):
            return self.w * self.w

    weights, kernel = Weights(f32(3)), tw.jit(lambda s: s.square + s.extra)
    for extra in f32(1), 5:
        weights.extra = extra
        assert_equal(kernel.interpret(weights), f32(9) + extra)


def test_what_was_a_constant_still_is():
    @dataclass
    class Scale:
        factor: float
        notes: set

        def __call__(self, x):
            return x * self.factor

    class Tagged(tuple):
        pass

    scale, tagged = Scale(2, set()), Tagged([1, 2])
    tagged.offset = 10
    kernel = tw.jit(lambda x, f, t: f[0](x) + t.offset + t[1])
    assert_equal(kernel.interpret(f32(1), (scale,), tagged), [14])
    scale.factor = 3
    assert_equal(kernel.interpret(f32(1), (scale,), tagged), [15])


class Options(TypedDict):
    shift: tw.Int
    x: Annotated[Tensor, "s"]


@dataclass
class Branch:
    x: "Annotated[Tensor, 's']"
    children: "list[Branch | Pair]"


def test_annotations_reach_every_kind_of_leaf():
    seen = []

    @tw.jit(dynamic="s")
    def kernel(
        a: Sequence[Annotated[Tensor, "s"]],
        b: Mapping[str, tuple[Annotated[Tensor, "s"], tw.Float]],
        c: Options,
        d: Branch,
        e: tuple[tw.Int, ...] | None = None,
    ):
        seen.append(1)
        pair = d.children[0].children[0]
        return a[0] + b["k"][0] * b["k"][1] + c["x"] + c["shift"] + d.children[0].x + pair.k * pair.n + e[1]

    for s in 2, 5:
        x = random(s)
        tree = Branch(x, [Branch(x, [Pair(x, s)])])
        result = kernel.interpret((x,), {"k": (x, s / 2)}, {"x": x, "shift": s}, tree, (0, s))
        assert_close(result, wide(x) * (3 + 1.5 * s) + 2 * s)
    assert seen == [1]


def cycle():
    items = [f32(1)]
    items.append({"back": items})
    return items


def doubled(depth):
    return functools.reduce(lambda inner, _: [inner, inner], range(depth), [])


def tagged(*items):
    value = type("Tagged", (tuple,), {})(items)
    value.tag = 1
    return value


BAD = {
    "dtype": ({"k": [np.zeros(1, "u4")]}, TypeError, r"""'tree\['k'\]\[0\]' has dtype uint32"""),
    "constant": ([Layer(f32(1), {1})], TypeError, r"'tree\[0\]\.cache' is a set"),
    "subclass": ([collections.Counter()], TypeError, r"'tree\[0\]' is a Counter"),
    "key": ({1.5: f32(1)}, TypeError, "'tree' has a float as a key"),
    "attributes": ([tagged(f32(1))], TypeError, r"'tree\[0\]' is a tuple with attributes"),
    "cycle": (cycle(), ValueError, r"'tree' holds itself, at tree\[1\]\['back'\]"),
    "deep": (functools.reduce(lambda x, _: [x], range(33), 1), ValueError, "nested more than 32 deep"),
    "many": (doubled(30), ValueError, "past 1000000 items"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_container_is_named(case):
    tree, error, message = BAD[case]
    with pytest.raises(error, match=message):
        tw.jit(lambda tree: None).interpret(tree)


def test_a_result_cannot_hold_itself():
    def kernel(x):
        items = [x]
        items.append(items)
        return items

    with pytest.raises(tw.CompileError, match="the result holds itself"):
        tw.jit(kernel).interpret(f32(1))


def test_a_leaf_that_breaks_its_annotation_is_named():
    kernel, x = tw.jit(step, dynamic="t s").interpret, random(2, 4)
    (good,) = layers_of(1, 5)
    changed = functools.partial(dataclasses.replace, *layers_of(1, 5))
    for other, error, message in [
        (changed(w=random(4)), ValueError, r"'layers\[1\]\.w' has shape \(4,\).*needs rank 2"),
        (changed(w=[x]), TypeError, r"'layers\[1\]\.w' must be a tensor, not list"),
        (changed(gain="1"), TypeError, r"'layers\[1\]\.gain' is a tw\.Float"),
        (
            changed(cache=random(6, 4)),
            ValueError,
            r"layers\[1\]\.cache: dimension s is 6.*layers\[0\]\.cache",
        ),
        (changed(cache=good.cache), ValueError, r"layers\[0\]\.cache: .* overlaps layers\[1\]\.cache"),
        (changed(w=good.cache[1:]), ValueError, r"layers\[0\]\.cache: .* overlaps layers\[1\]\.w"),
        ({"w": x}, TypeError, r"'layers\[1\]' must be a Layer, not dict"),
    ]:
        with pytest.raises(error, match=message):
            kernel(x, 0, [good, other])

    def two(pair: tuple[Tensor, Tensor]):
        pass

    with pytest.raises(TypeError, match="'pair' must have 2 items, not 1"):
        tw.jit(two).interpret((x,))


def test_overlaps_among_many_leaves_are_those_of_their_elements():
    def function(written, read):
        for x in written:
            x[...] = 1

    kernel, memory, rng = tw.jit(function, dynamic="..."), np.zeros(400, np.float32), np.random.default_rng(0)
    outcomes = set()
    for _ in range(200):
        cuts = [slice(at, at + 3 * rng.integers(0, 12), 3) for at in rng.integers(0, 360, 9)]
        views = [memory[cut] if memory[cut].size > 1 else memory[cut.start : cut.start] for cut in cuts]
        views = [np.lib.stride_tricks.as_strided(x, (len(x), 2), (12, 4)) for x in views]
        clash = any(np.shares_memory(a, b) for i, a in enumerate(views[:4]) for b in views[i + 1 :])
        try:
            kernel.interpret(views[:4], views[4:])
            assert not clash
        except ValueError as error:
            assert clash and "overlaps" in str(error)
        outcomes.add(clash)
    assert outcomes == {True, False}


def rebinds(state):
    state["x"] = state["x"] + 1


def rebinds_a_field(state):
    state["layer"].heads = 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (rebinds, r"state\['x'\] cannot be rebound"),
        (rebinds_a_field, r"state\['layer'\]\.heads cannot be rebound"),
        (lambda state: state["list"].pop(), r"state\['list'\] cannot be changed"),
        (lambda state: state.update(y=1), "state cannot be changed"),
    ],
)
def test_a_change_to_a_container_is_not_lost(function, message):
    with pytest.raises(tw.CompileError, match=f"{message}.*the caller would not see"):
        tw.jit(function).interpret({"x": f32(1), "list": [f32(2)], "layer": Layer(f32(1), f32(1))})


def test_augmented_assignment_writes_in_place():
    @tw.jit
    def kernel(state):
        state["x"] += 1
        state["count"] += 2

    state = {"x": f32(1), "count": np.array(3)}
    kernel.interpret(state)
    assert (state["x"], state["count"]) == (2, 5)


def test_a_kernel_passes_containers_to_another():
    @tw.jit
    def inner(pairs: list[Pair]):
        return {"same": pairs[0].k, "scaled": [pair.k * pair.n for pair in pairs]}

    @tw.jit
    def outer(x, y):
        results = inner([Pair(x, 2), Pair(y, 3)])
        results["same"][...] = 0
        return x, results["scaled"]

    x, (a, b) = outer.interpret(f32(1), f32(2))
    assert (x, a, b) == (1, 2, 6)
    with pytest.raises(tw.CompileError, match=r"pairs\[1\]\.k"):
        outer.interpret(f32(1, 2), f32(1, 2, 3))


@dataclass(frozen=True)
class Sums:
    total: Tensor
    count: int


def test_run_time_control_flow_carries_containers(jit):
    @jit(dynamic="t")
    def kernel(x: Annotated[Tensor, "t d"], limit: tw.Int):
        state = {"sums": Sums(tw.zeros(3), 0), "last": [x[0]], "name": "state"}
        for row in x:
            if row[0] > 0:
                sums = state["sums"]
                state = {**state, "sums": Sums(sums.total + row, sums.count + 1), "last": [row * 2]}
        if state["sums"].count > limit:
            return {"total": state["sums"].total * 2, "last": state["last"]}
        return {"total": state["sums"].total, "last": [-state["last"][0]]}

    x = random(9, 3)
    kept = wide(x[x[:, 0] > 0])
    for limit, scale, sign in (0, 2, 1), (9, 1, -1):
        results = kernel(x, limit)
        assert_close(results["total"], kept.sum(0) * scale)
        assert_close(results["last"][0], kept[-1] * 2 * sign)


def test_a_carried_container_from_outside_is_guarded():
    low, high = {"scale": 1.0}, Sums(2.0, 0)

    @tw.jit
    def kernel(x, n: tw.Int):
        chosen = [low, high] if n > 0 else [{"scale": 0.0}, Sums(0.0, 1)]
        return x * chosen[0]["scale"] + chosen[1].total

    assert_equal(kernel.interpret(f32(1), 1), [3])
    low["scale"] = 5.0
    assert_equal(kernel.interpret(f32(1), 1), [7])
    object.__setattr__(high, "total", 3.0)
    assert_equal(kernel.interpret(f32(1), 1), [8])


def changes_the_chosen(x, n: tw.Int):
    a, b = {"x": x}, {"x": x}
    chosen = a if n > 0 else b
    chosen["x"] = x * 2
    return a["x"]


def changes_the_original(x, n: tw.Int):
    state = first = {"x": x}
    for _ in range(n):
        state = {"x": state["x"] + 1}
    first["x"] = x * 2
    return state["x"]


def changes_it_in_the_loop(x, n: tw.Int):
    state = {"x": x}
    for _ in range(n):
        state["x"] = state["x"] + 1
        state = dict(state)
    return state["x"]


def changes_its_keys(x, n: tw.Int):
    state = {"x": x}
    for _ in range(n):
        state = {"y": x}
    return state


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_the_chosen, "cannot be rebound, because a run-time loop or branch"),
        (changes_the_original, r"state\['x'\] cannot be rebound, because a run-time loop or branch"),
        (changes_it_in_the_loop, "run-time loop or branch"),
        (changes_its_keys, r"'state' is a dict of 1 \(\['x'\] = .*\['y'\] ="),
    ],
)
def test_a_carried_container_cannot_be_told_from_python_s(function, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(function).interpret(f32(1), 2)


def test_a_long_constant_loop_that_rebinds_a_list_is_unrolled():
    @tw.jit
    def kernel(x):
        items = [x]
        for _ in range(12):
            items = [items[0] + 1]
        items.append(x)
        return items

    assert kernel.interpret(f32(1)) == [13, 1]


def test_a_kernel_keeps_no_leaf_alive():
    kernel = tw.jit(step, dynamic="t s")

    def use(layers):
        kernel.interpret(random(2, 4), 0, layers)
        return weakref.ref(layers[0]), weakref.ref(layers[0].w)

    references = use(layers_of(1, 5))
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_thousands_of_leaves():
    layers = [{"experts": [f32(i, j) for j in range(100)], "out": f32(0, 0)} for i in range(61)]

    @tw.jit
    def kernel(layers):
        for layer in layers:
            layer["out"][...] = layer["experts"][-1]

    kernel.interpret(layers)
    assert [layer["out"].tolist() for layer in layers] == [[i, 99] for i in range(61)]


def test_checking_runs_on_leaves(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    assert tw.jit(lambda d: {"y": d["x"] + 1}).bind(d={"x": f32(1)})() == {"y": 2}
    with pytest.raises(ValueError, match="written"):
        tw.jit(lambda d: {"y": tw.empty_like(d["x"])}).bind(d={"x": f32(1)})()
