"""A kernel follows every Python value that its trace read, and nothing else."""

import array
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import json
import logging
import math
import operator
import os
import random
import re
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, f32

pytestmark = pytest.mark.filterwarnings("ignore:kernel .* has been specialised")

ONE = f32(1)


@pytest.fixture
def traces(monkeypatch):
    """Has an item for each trace so far."""
    made, builder = [], tw._core.Builder
    monkeypatch.setattr(tw._core, "Builder", lambda name: made.append(name) or builder(name))
    return made


# Each case is a setup, an expression that reads something, and a statement that changes it.
CLASSES = """
class Base:
    c = 2
    def get(self): return self.c
class Derived(Base):
    def get(self): return super().get()
    @property
    def twice(self): return 2 * self.c
    @functools.cached_property
    def kept(self): return self.c
    @classmethod
    def shared(cls): return cls.c
    def __call__(self): return self.c
    def __getitem__(self, i): return self.c + i
    def __rmul__(self, x): return x * self.c
    def __iter__(self): yield self.c
    def __len__(self): return self.c
class Forwarding:
    def __init__(self): self.values = {"c": 2}
    def __getattr__(self, name):
        try: return self.values[name]
        except KeyError: raise AttributeError(name) from None
class Intercepting:
    c = 2
    def __getattribute__(self, name): return super().__getattribute__(name.lower())
@dataclasses.dataclass(slots=True)
class Slotted:
    c: int = 2
def matched(x):
    match x:
        case Slotted(c) | {"c": c} | [c, *_]: return c
o, s, ns = Derived(), Slotted(), types.SimpleNamespace(c=2)
d, items, a, c = {"c": 2}, [2, 1], np.array([2.0, 1.0]), 2
"""
CASES = [
    *(
        (f"class Keys(dict): __getattr__ = dict.{method}\nd = Keys(c=2)", read, "d['c'] = 3")
        for method, read in [("__getitem__", "d.c"), ("get", "getattr(d, 'c')")]
    ),
    ("class Items(Base): __getitem__ = object.__getattribute__\ni = Items()", "i['c']", "i.c = 3"),
    ("d = {'c': 2}", "sum(map(d.get, ['c']))", "d['c'] = 3"),
    ("l = [0, 9]", "max([0, 1], key=l.__getitem__)", "l[0] = 10"),
    ("l = [2]", "sum(map(functools.partial(operator.getitem, l), [0]))", "l[0] = 3"),
    ("o.inner = Derived()", "functools.reduce(getattr, 'inner.c'.split('.'), o)", "o.inner.c = 3"),
    ("o.c = 2", "sum(map(getattr, [o], ['c']))", "o.c = 3"),
    *(("", read, "o.c = 3") for read in ("o.c", "o.get()", "o.twice", "o()", "o[0]", "1 * o", "len(o)")),
    *(
        ("", read, "o.c = 3")
        for read in ("sum(o)", "[*o][0]", "getattr(o, 'C'.lower())", "o.__dict__.get('c', 2)")
    ),
    *(("", read, "Base.c = 3") for read in ("o.c", "Derived.c", "o.shared()", "type(o).c", "Derived().c")),
    ("", "o.get()", "Base.get = lambda self: 3"),
    ("", "o.get()", "o.get = lambda: 3"),
    ("", "o()", "Derived.__call__ = lambda self: 3"),
    ("", "o[0]", "Derived.__getitem__ = lambda self, i: 3"),
    ("", "o.c", "o.__dict__ = {'c': 3}"),
    ("", "isinstance(o, Derived)", "o.__class__ = Base"),
    ("", "o.kept", "o.c = 3; del o.kept"),
    ("", "hasattr(o, 'new')", "o.new = 1"),
    ("", "getattr(ns, 'new', 2)", "ns.new = 3"),
    ("", "getattr(ns, 'c', 3)", "del ns.c"),
    ("", "len(vars(ns))", "ns.new = 3"),
    ("", "ns == types.SimpleNamespace(c=2)", "ns.c = 3"),
    ("f = Forwarding()", "f.c", "f.values['c'] = 3"),
    ("f = Forwarding()", "getattr(f, 'new', 2)", "f.values['new'] = 3"),
    ("f = Intercepting()", "f.C", "f.c = 3"),
    *(("", read, "s.c = 3") for read in ("s.c", "matched(s)", "copy.copy(s).c", "dataclasses.replace(s).c")),
    *(("", read, "s.c = 3") for read in ("dataclasses.astuple(s)[0]", "int('{0.c}'.format(s))")),
    ("", "operator.attrgetter('c')(s)", "s.c = 3"),
    ("", "sum(map(operator.attrgetter('c'), [s]))", "s.c = 3"),
    *(("", read, "d['c'] = 3") for read in ("d['c']", "d.get('c')", "sum(d.values())", "matched(d)")),
    *(
        ("", read, "d['c'] = 3")
        for read in ("(lambda c: c)(**d)", "{**d}['c']", "dict(d)['c']", "Slotted(**d).c")
    ),
    *(("", read, "d['c'] = 3") for read in ("[v for _, v in d.items()][0]", "copy.deepcopy(d)['c']")),
    *(
        ("", read, "d['new'] = 3")
        for read in ("'new' in d", "d.get('new', 2)", "len(d)", "'new' in d.keys()")
    ),
    ("view = types.MappingProxyType(d)", "view['c']", "d['c'] = 3"),
    ("view = d.values()", "max(view)", "d['c'] = 3"),
    ("chain = collections.ChainMap({}, d)", "chain['c']", "chain['c'] = 3"),
    ("d = collections.defaultdict(int)", "d['c']", "d['c'] = 3"),
    ("d = collections.OrderedDict(a=2, b=3)", "next(iter(d.values()))", "d.move_to_end('a')"),
    *(
        ("", read, "items[0] = 3")
        for read in ("items[0]", "items[:1][0]", "sum(items)", "max(items)", "3 in items")
    ),
    *(("", read, "items[0] = 3") for read in ("math.prod(items)", "np.mean(items)", "operator.add(*items)")),
    *(("", read, "items[0] = 3") for read in ("sorted(items)[1]", "items == [2, 1]", "matched(items)")),
    *(
        ("", read, "items[0] = 3")
        for read in ("sum(i for i in items)", "(items + [])[0]", "int(f'{items}'[1])")
    ),
    *(("", read, "items.append(3)") for read in ("items[-1]", "len(items)", "items.count(3)")),
    ("", "2 if items else 3", "items.clear()"),
    ("nested = ([items],)", "np.sum(nested)", "items[0] = 3"),
    ("nested = [items]", "sum(map(sum, nested))", "items[0] = 3"),
    ("members = {1}", "2 in members", "members.add(2)"),
    ("members = {1}", "sum(members)", "members.add(2)"),
    ("queue = collections.deque([2])", "queue[0]", "queue.appendleft(3)"),
    ("raw = bytearray([2])", "raw[0]", "raw[0] = 3"),
    ("raw = array.array('f', [2])", "sum(raw)", "raw[0] = 3"),
    *(
        ("", read, "a[0] = 3")
        for read in ("a[0]", "a.item(0)", "a.tolist()[0]", "a.sum()", "np.max(a)", "a.T[0]")
    ),
    *(("", read, "a[0] = 3") for read in ("a[:1].item()", "(a * 2)[0]", "[*a][0]", "sum(x for x in [a])[0]")),
    ("a = np.array(2.0)", "float(a)", "a[...] = 3"),
    ("a = np.zeros(1 << 15)", "a.sum()", "a[-1] = 3"),
    ("a = np.zeros(2, [('c', 'f4')])[0]", "a['c']", "a['c'] = 3"),
    ("", "a.shape[0]", "a.resize(3, refcheck=False)"),
    ("", "abs(c)", "abs = lambda x: 3"),
    ("", "eval('c')", "c = 3"),
    ("", "globals()['c']", "c = 3"),
    ("", "math.copysign(1, c - 2.0 if c else c)", "c = -0.0"),
    ("c = 1", "isinstance(c, float) + 2 * (c is True)", "c = 1.0"),
    ("c = 1", "isinstance(c, float) + 2 * (c is True)", "c = True"),
    ("c = np.float32(2)", "c", "c = np.float32(3)"),
    ("def f(c=2): return c", "f()", "f.__defaults__ = (3,)"),
    ("def f(*, c=2): return c", "f()", "f.__kwdefaults__['c'] = 3"),
    ("def f(d=d): return d['c']", "f()", "d['c'] = 3"),
    ("def f(): return 2", "f()", "f.__code__ = (lambda: 3).__code__"),
    ("f = (lambda c: lambda: c)(2)", "f()", "f.__closure__[0].cell_contents = 3"),
    ("f = functools.partial(lambda c: c, c=2)", "f()", "f.keywords['c'] = 3"),
    ("f = functools.partial(sum, items)", "f()", "items[0] = 3"),
    ("f = d.get", "f('c')", "d['c'] = 3"),
    ("f = functools.cache(lambda: ns.c); f()", "f()", "ns.c = 3; f.cache_clear()"),
    ("f = functools.cache(lambda: ns); f()", "f().c", "ns.c = 3"),
    ("f = functools.cache(Slotted)", "f().c", "f().c = 3"),
    ("E = enum.Enum('E', {'A': items})", "E.A.value[0]", "items[0] = 3"),
    ("E = enum.Enum('E', 'A B'); e = E.A", "e.value", "e = E.B"),
    ("r = weakref.ref(o)", "r().c", "o.c = 3"),
    ("r = weakref.proxy(o)", "r.c", "o.c = 3"),
    ("t = threading.local(); t.c = 2", "t.c", "t.c = 3"),
    ("v = contextvars.ContextVar('v', default=2)", "v.get()", "v.set(3)"),
    ("m = types.ModuleType('m'); exec('c = 2\\nf = lambda: c', vars(m))", "m.f()", "m.c = 3"),
    ("", "int(os.environ.get('GUARDED', 2))", "patch.setenv('GUARDED', '3')"),
    ("patch.setenv('GUARDED', '2')", "int(os.getenv('GUARDED'))", "patch.setenv('GUARDED', '3')"),
    ("path.write_text('2')", "json.loads(path.read_text())", "path.write_text('3')"),
    ("", "os.path.exists(path)", "path.touch()"),
    ("import pickle", "len(pickle.dumps([ns]))", "ns.c = 1000"),
    ("", "dataclasses.make_dataclass('Temporary', ['c'])(ns.c).c", "ns.c = 3"),
]
MODULES = (array, collections, contextvars, copy, dataclasses, enum, functools, json, math, operator, os)
MODULES += (itertools, random, threading, time, types, weakref)


def scope(setup, path, monkeypatch, has_source):
    names = {module.__name__: module for module in MODULES}
    names |= {"__name__": __name__, "np": np, "tw": tw, "patch": monkeypatch, "path": path / "file"}
    if has_source:
        (path / "case.py").write_text(setup)
    exec(compile(setup, path / "case.py" if has_source else "<string>", "exec", dont_inherit=True), names)
    return names


def check_follows(names, read, change, traces):
    kernel, values = tw.jit(names["function"]), []
    for statement in "", change:
        exec(statement, names)
        results = [kernel.interpret(ONE)[0], len(traces), kernel.interpret(ONE)[0], len(traces)]
        values.append(float(eval(read, names)))
        assert results == [values[-1], len(values)] * 2
    assert values[0] != values[1]


@pytest.mark.parametrize("has_source", [True, False], ids=["file", "exec"])
@pytest.mark.parametrize(("setup", "read", "change"), CASES)
def test_a_change_to_what_was_read_is_followed(
    setup, read, change, has_source, tmp_path, monkeypatch, traces
):
    source = f"{CLASSES}{setup}\ndef function(x): return x * ({read})\n"
    check_follows(scope(source, tmp_path, monkeypatch, has_source), read, change, traces)


def test_pytorchs_modules_tensors_and_settings_are_followed(tmp_path, monkeypatch, traces):
    setup = """
import torch
class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("c", torch.tensor(2.0))
        self.w = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16), requires_grad=False)
        self.inner = torch.nn.ModuleList([torch.nn.Dropout(0.5)])
    def forward(self, x):
        return x * self.c.item()
m = Layer()
"""
    for read, change in [
        ("m.training", "m.eval()"),
        ("m.c.item()", "m.c.fill_(3)"),
        ("float(m.c)", "m.c.numpy()[...] = 3"),
        ("m(1)", "m.c = torch.tensor(3.0)"),
        ("m(1)", "m.register_forward_hook(lambda module, x, y: y + 1)"),
        ("m.w[1].item()", "m.w.data[1] = 3"),
        ("m.w.tolist()[0]", "m.w += 1"),
        ("float(m.w.abs().max())", "m.w += 1"),
        ("m.w.shape[0]", "m.w.data = torch.ones(3)"),
        ("m.w.dtype == torch.float32", "m.float()"),
        ("sum(layer.p for layer in m.inner)", "m.inner.append(torch.nn.Dropout(0.25))"),
        ("next(m.parameters()).dim()", "m.w.data = torch.ones(1, 1)"),
        ("m.inner[0].p", "m.inner[0].p = 0.25"),
    ]:
        traces.clear()
        names = scope(f"{setup}def function(x): return x * ({read})", tmp_path, monkeypatch, False)
        check_follows(names, read, change, traces)
    torch, kernel = names["torch"], tw.jit(lambda x: x * names["torch"].is_grad_enabled())
    assert_equal(kernel.interpret(ONE), [1])
    with torch.no_grad():
        assert_equal(kernel.interpret(ONE), [0])
    with pytest.raises(tw.CompileError, match="depends on a random number"):
        tw.jit(lambda x: x * torch.rand(()).item()).interpret(ONE)


def test_a_compiled_custom_operator_follows_a_buffer():
    import torch

    from tilewright.torch import custom_op

    scale = torch.tensor(2.0)
    scaled = custom_op(tw.jit(lambda x: x * scale.item()), "guards::scaled")
    compiled = torch.compile(scaled, backend="eager", fullgraph=True)
    assert compiled(torch.ones(1)).item() == 2
    scale.fill_(3)
    assert compiled(torch.ones(1)).item() == 3


def test_control_flow_and_operations_read_containers():
    scales, flags, shape = [2], [], [1, 1]

    @tw.jit
    def kernel(x, n: tw.Int):
        for scale in reversed(scales):
            for _ in range(n):
                x = x * scale
        if flags and n > 0:
            x = -x
        return x.reshape(shape)

    assert kernel.interpret(ONE, 2).tolist() == [[4]]
    scales.append(3)
    assert kernel.interpret(ONE, 2).tolist() == [[36]]
    flags.append(None)
    assert kernel.interpret(ONE, 2).tolist() == [[-36]]
    shape.pop()
    assert kernel.interpret(ONE, 2).tolist() == [-36]


def test_a_long_function_is_followed_to_its_end(tmp_path, monkeypatch, traces):
    """Its instructions have prefixes."""
    names = "".join(f"ns.a{i} = {i}\n" for i in range(300))
    total = f"sum([{', '.join(f'ns.a{i}' for i in range(300))}])"
    source = f"ns = types.SimpleNamespace()\n{names}def function(x): return x * {total}"
    check_follows(scope(source, tmp_path, monkeypatch, False), total, "ns.a299 = 0", traces)


def test_every_entry_point_sees_the_change(tmp_path):
    class Scale:
        c = 123.0

        def __call__(self, x):
            return x * self.c

    def spelling(number):
        return re.sub("0*p", "p", number.hex())

    scale = Scale()
    inner = tw.jit(scale)
    kernel = tw.jit(lambda x, f: f(inner(x)))
    for scale.c in 123.0, 321.0:
        assert_equal(kernel(ONE, scale), [scale.c**2])
        scale.c += 1
        assert spelling(scale.c) in kernel.source(ONE, scale)
        scale.c += 1
        folder = inner.export(tmp_path / str(scale.c), ONE)
        assert any(spelling(scale.c) in file.read_text() for file in folder.glob("*.cpp"))


@pytest.mark.parametrize(
    ("setup", "read", "change"),
    [
        ("", "o.c + s.c + ns.c", "o.other = ns.other = Base.other = other = 1"),
        ("", "d['c'] + d.get('c') + ('c' in d)", "d['other'] = 1"),
        ("", "items[0] + len(items) + a[0] + a.shape[0]", "items[1] = a[1] = 5"),
        ("", "len(list(zip([o, a], [s, a])))", "o.c = a[0] = 5"),
        ("c = float('nan')", "c", "c = float('nan')"),
        ("c = np.float32('nan')", "c", "c = np.float32('nan')"),
        ("c = (10**10, 'a b', 0.5)", "c[2]", "c = (int(1e10), ' '.join('ab'), 1 / 2)"),
        ("", "sum(items)", "items[:] = [2, 1]"),
        ("f = o.get", "f()", "f = o.get"),
        ("", "random.Random(1).random() + np.random.default_rng(1).random()", "random.random()"),
    ],
)
def test_other_changes_trace_nothing(setup, read, change, tmp_path, monkeypatch, traces):
    names = scope(f"{CLASSES}{setup}\ndef function(x): return x * ({read})\n", tmp_path, monkeypatch, True)
    kernel = tw.jit(names["function"])
    kernel.interpret(ONE)
    exec(change, names)
    kernel.interpret(ONE)
    assert len(traces) == 1


def test_a_value_that_flips_is_traced_once_each_way(traces):
    first, second = types.SimpleNamespace(c=2), types.SimpleNamespace(c=3)
    kernel = tw.jit(lambda x: x * config.c)
    for _ in range(5):
        for config in first, second:
            for first.c in 2, 5:
                assert_equal(kernel.interpret(ONE), [config.c])
    assert len(traces) == 3


def test_what_a_trace_changes_does_not_make_it_stale(capsys, caplog, traces):
    count, log, counts, memo = 0, [], collections.Counter(), {}

    class State:
        calls = 0

    state = State()

    @tw.jit
    def kernel(x):
        nonlocal count
        start = time.perf_counter()
        count += 1
        state.calls += 1
        State.calls += 1
        counts["kernel"] += 1
        log.append(x.shape)
        state.shape = x.shape
        if x.shape not in memo:
            memo[x.shape] = state.shape[0]
        print(f"trace {count} of {len(log)}", log, f"{time.perf_counter() - start:.1f}")
        print(int(time.perf_counter() - start), round(time.perf_counter() - start + 1), sys.stdout.isatty())
        logging.getLogger("kernels").warning("traced %s at %s", counts, time.time())
        return x * memo[x.shape] * 1 + 0

    for n in [1, 2, 3] * 3:
        assert_equal(kernel.interpret(np.ones(n, np.float32)), [n] * n)
    assert len(traces) == count == len(caplog.records) == capsys.readouterr().out.count("trace") == 3
    memo[1,] = 7
    assert_equal(kernel.interpret(ONE), [7])


def test_what_another_thread_changes_during_a_trace_is_followed():
    config, has_read = types.SimpleNamespace(c=2), threading.Event()
    thread = threading.Thread(target=lambda: has_read.wait() and setattr(config, "c", 3))
    thread.start()

    def function(x):
        result = x * config.c
        has_read.set()
        thread.join()
        return result

    kernel = tw.jit(function)
    assert [kernel.interpret(ONE)[0] for _ in range(2)] == [2, 3]


def test_what_a_trace_makes_is_not_guarded():
    @tw.jit
    def kernel(x):
        sizes = {"a": [1, 2]}
        config = types.SimpleNamespace(c=np.arange(4)[1:].sum())

        class Temporary:
            shift = 1

        for i, size in enumerate(sizes["a"]):
            x = x * (size + i + config.c) + Temporary.shift
        for i in range(20):  # which is tried as a loop first, and fails
            x = x + sizes["a"][i % 2]
        return x

    names = {guard.name for guard in kernel._specialise(ONE).guards}
    assert names <= {"", "types", "SimpleNamespace", "np", "arange", "enumerate", "range", "__name__"}


@pytest.mark.parametrize(
    ("setup", "read", "cause"),
    [
        ("", "time.time()", "the time"),
        ("", "2 if time.monotonic() > 5 else 3", "the time"),
        ("import datetime", "datetime.datetime.now().second", "the time"),
        ("", "random.random()", "the state of a Random"),
        ("", "random.choice([2, 3])", "the state of a Random"),
        ("", "np.random.rand(2).sum()", "the state of a RandomState"),
        ("rng = np.random.default_rng(0)", "rng.normal()", "the state of a Generator"),
        ("", "np.random.default_rng().normal()", "a random number"),
        ("", "np.random.default_rng(seed=None).normal()", "a random number"),
        ("counter = itertools.count()", "next(counter)", "the next item of a count"),
        ("numbers = (i for i in [1, 2])", "sum(numbers)", "the next item of a generator"),
    ],
)
def test_what_cannot_be_guarded_is_refused(setup, read, cause, tmp_path, monkeypatch):
    source = f"{setup}\ndef function(x):\n    c = {read}\n    return x * c\n"
    kernel = tw.jit(scope(source, tmp_path, monkeypatch, True)["function"])
    with pytest.raises(tw.CompileError, match=rf"depends on {cause}.*pass it as an argument \(case.py:3\)"):
        kernel.interpret(ONE)


def test_the_warning_names_the_value_that_keeps_changing():
    config = types.SimpleNamespace(step=0, c=2)
    kernel = tw.jit(lambda x: x * config.c + config.step)
    with pytest.warns(RuntimeWarning, match="the value of 'step' keeps changing: pass it as an argument"):
        for config.step in range(12):
            kernel.interpret(ONE)


def test_the_warning_names_a_function_that_is_new_at_each_call():
    kernel = tw.jit(lambda x, f: f(x))
    with pytest.warns(RuntimeWarning, match="argument 'f' keeps changing"):
        for _ in range(9):
            kernel.interpret(ONE, lambda x: x)


def test_another_trace_function_goes_on_working():
    config, lines, before = types.SimpleNamespace(c=2), set(), sys.gettrace()

    def function(x):
        return x * config.c

    def record(frame, event, argument):
        assert event != "opcode"
        if frame.f_code.co_name == "function" and event == "line":
            lines.add(frame.f_lineno)
        return record

    kernel = tw.jit(function)
    sys.settrace(record)
    try:
        results = [kernel.interpret(ONE)[0] for config.c in (2, 3)]
        assert sys.gettrace() is record
    finally:
        sys.settrace(before)
    assert results == [2, 3]
    assert function.__code__.co_firstlineno + 1 in lines


def test_a_debugger_hides_no_read():
    config, before = types.SimpleNamespace(c=2), sys.gettrace()
    at_the_prompt = tw.jit(lambda x: x * config.c)
    with_a_breakpoint = tw.jit(lambda x: sys.settrace(None) or x * config.c)

    def prompt(frame, event, argument):
        assert at_the_prompt.interpret(ONE) == 2

    try:
        sys.settrace(prompt)
        (lambda: None)()
        sys.settrace(None)
        assert with_a_breakpoint.interpret(ONE) == 2
        config.c = 3
        assert at_the_prompt.interpret(ONE) == with_a_breakpoint.interpret(ONE) == 3
    finally:
        sys.settrace(before)


class Request:
    def __init__(self):
        self.c, self.itself = 2, self

    def scale(self, x):
        return x * self.c

    __call__ = scale


@pytest.mark.parametrize(
    "function_of",
    [
        lambda request: lambda x: x * request.c,
        lambda request: request,
        lambda request: request.scale,
        lambda request: functools.partial(Request.scale, request),
        lambda request: tw.jit(request.scale),
    ],
)
def test_a_kernel_lets_go_of_functions_that_nobody_else_has(function_of, traces):
    kernel, kept, references = tw.jit(lambda x, f: f(x)), function_of(Request()), []
    for _ in range(30):
        request = Request()
        references.append(weakref.ref(request))
        assert kernel.interpret(ONE, function_of(request)) == kernel.interpret(ONE, kept) == 2
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 2
    assert len(traces) == 31


def test_a_kernel_lets_go_of_what_a_variable_no_longer_holds():
    kernel, request = tw.jit(lambda x: request.scale(x)), Request()
    kernel.interpret(ONE)
    reference, request = weakref.ref(request), Request()
    kernel.interpret(ONE)
    gc.collect()
    assert reference() is None


def test_specialisations_are_bounded(traces):
    config = types.SimpleNamespace(c=0)
    kernel = tw.jit(lambda x, c: x + config.c)
    with warnings.catch_warnings(action="ignore"):
        for config.c in *range(9), 8, 1, 0:
            kernel.interpret(ONE, 0)
        assert len(traces) == 10
        for c in *range(1, 1026), 2, 1:
            kernel._trace(ONE, c)
    assert len(traces) == 10 + 1026
