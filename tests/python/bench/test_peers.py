"""PyTorch must be given its best form, and no more calls than it takes to find it."""

import dataclasses

import pytest

from tilewright import _core
from tilewright.bench import measure, peers
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads import dense
from tilewright.bench.workloads.workload import COMPILED, EAGER, Form
from tilewright.tools.timing import Timing

torch = pytest.importorskip("torch")


def adding(name, **options):
    return Form(lambda torch: torch.add, name, **options)


def with_forms(*forms):
    return dataclasses.replace(dense.tiny(), forms=forms)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(peers, "compiled", lambda form, torch: form.make(torch))


def first_calls_take(monkeypatch, *seconds):
    times = iter(seconds)
    monkeypatch.setattr(peers, "time_calls", lambda run: (next(times, 0), run()))


def entered(workload):
    return [(entry.peer, entry.form) for entry in peers.entries(workload, torch)]


@pytest.mark.parametrize(
    "product",
    [
        lambda x: x @ x,
        lambda x: torch.mm(x, x),
        lambda x: torch.nn.functional.linear(x, x),
        lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    ],
    ids=["@", "mm", "linear", "attention"],
)
def test_widening_reaches_products_whether_eager_or_compiled(product):
    x, run = torch.randn(8, 8).bfloat16(), peers.widened(Form(lambda torch: product)).make(torch)
    with torch.profiler.profile(record_shapes=True) as profile:
        assert torch.equal(run(x), product(x.float()).bfloat16())
    assert sum(event.name == "aten::_to_copy" for event in profile.events()) > 2

    graphs = []
    torch.compiler.reset()
    torch.compile(run, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)(x)
    assert ".float()" in graphs[0]


def test_a_product_with_one_row_is_not_widened():
    run = peers.widened(Form(lambda torch: lambda x: x[:1] @ x)).make(torch)
    x = torch.randn(8, 8).bfloat16()
    with torch.profiler.profile() as profile:
        run(x)
    assert "aten::_to_copy" not in {event.name for event in profile.events()}


@pytest.mark.parametrize(("target", "forms"), [("avx2", ["", "widened"]), ("avx512_bf16", [""])])
def test_products_are_also_widened_where_bfloat16_has_no_instructions(target, forms, monkeypatch, uncompiled):
    first_calls_take(monkeypatch)
    monkeypatch.setattr(_core, "target_name", lambda: target)
    assert entered(dense.matmul(8, "bfloat16")) == [(peer, f) for peer in (EAGER, COMPILED) for f in forms]
    assert entered(dense.matmul(8, "float32")) == [(EAGER, ""), (COMPILED, "")]


def test_a_form_says_which_peers_it_has_and_what_it_needs(uncompiled):
    workload = with_forms(
        adding("a", peers=(EAGER,)), adding("b", peers=(COMPILED,)), adding("c", needs="no_such.module")
    )
    assert entered(workload) == [(EAGER, "a"), (COMPILED, "b")]


@pytest.mark.parametrize(("seconds", "kept"), [((30, 2), "b"), ((3, 2), "ab"), ((0.5, 0.001), "ab")])
def test_a_form_that_loses_by_seconds_is_neither_timed_nor_compiled(seconds, kept, monkeypatch, uncompiled):
    first_calls_take(monkeypatch, *seconds)
    assert entered(with_forms(adding("a"), adding("b"))) == [(p, f) for p in (EAGER, COMPILED) for f in kept]


def test_each_peer_is_reported_in_its_fastest_form(monkeypatch, uncompiled):
    first_calls_take(monkeypatch)
    seconds = {
        "Tilewright": 2,
        f"{EAGER} (a)": 8,
        f"{EAGER} (b)": 6,
        f"{COMPILED} (a)": 1,
        f"{COMPILED} (b)": 4,
    }
    monkeypatch.setattr(
        measure,
        "interleave",
        lambda runs: {name: Timing([seconds[name]], run()) for name, run in runs.items()},
    )
    result = measure.speed(with_forms(adding("a"), adding("b")), torch, {})
    assert result.peers == {EAGER: measure.Peer(6, 3, "b"), COMPILED: measure.Peer(1, 0.5, "a")}


def test_a_wrong_form_is_refused_by_name():
    with pytest.raises(BenchError, match=r"PyTorch eager \(minus\) gave a wrong result"):
        peers.entries(with_forms(Form(lambda torch: torch.sub, "minus")), torch)
