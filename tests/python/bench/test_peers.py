"""PyTorch must be given its best form, and no more calls than it takes to find it."""

import dataclasses
from functools import partial

import pytest

from tilewright import _core
from tilewright.bench import functions, measure, peers
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads import dense, linear
from tilewright.bench.workloads.workload import COMPILED, EAGER, Form
from tilewright.tools.timing import Timing

torch = pytest.importorskip("torch")


def adding(name, **options):
    return Form(lambda torch: torch.add, name, **options)


def with_forms(*forms):
    return dataclasses.replace(dense.tiny(), forms=forms)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(peers, "compiled", lambda run, torch, mode: run)


def first_calls_take(monkeypatch, *seconds):
    times = iter(seconds)
    monkeypatch.setattr(peers, "time_calls", lambda run: (next(times, 0), run()))


def entered(workload):
    return [(entry.peer, entry.form) for entry in peers.entries(workload, torch)]


@pytest.mark.parametrize(
    ("target", "dtype", "eager", "compiled"),
    [
        ("avx2", "float32", ["", "oneDNN", "oneDNN packed"], ["", "oneDNN", "frozen"]),
        ("avx512_bf16", "bfloat16", [""], ["", "frozen"]),
        (
            "avx2",
            "bfloat16",
            ["", "widened", "widened, oneDNN", "widened, oneDNN packed"],
            ["", "widened", "widened, oneDNN", "widened, frozen"],
        ),
    ],
)
def test_a_product_with_weights_takes_every_route(target, dtype, eager, compiled, monkeypatch, uncompiled):
    first_calls_take(monkeypatch)
    monkeypatch.setattr(_core, "target_name", lambda: target)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    expected = [(EAGER, form) for form in eager] + [(COMPILED, form) for form in compiled]
    assert entered(dense.matmul(8, dtype)) == expected


@pytest.mark.parametrize(("again", "is_kept"), [(0.3, False), (0.15, True)])
def test_a_route_that_is_twice_as_slow_call_after_call_is_left_out(again, is_kept, monkeypatch, uncompiled):
    first_calls_take(monkeypatch, 0.3, 0.1, 0.1, 0.3, 0.3, again)
    found = entered(dense.matmul(8, "float32"))
    assert ((EAGER, "") in found, (COMPILED, "") in found) == (is_kept, is_kept)
    assert (COMPILED, "oneDNN") in found


def test_each_set_of_weights_is_frozen_before_the_timing(monkeypatch):
    monkeypatch.setattr("tilewright.bench.workloads.workload.ROTATION_BYTES", 2 * 32 * 64 * 2)
    inputs = []

    def backend(graph, examples):
        inputs.append(len(graph.graph.find_nodes(op="placeholder")))
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    workload = linear.workload(4, 32, 64)
    with torch.no_grad():
        found = peers.entries(workload, torch)
        with torch.compiler.set_stance("fail_on_recompile"):
            for entry in found:
                for _ in workload.rotation:
                    workload.check(entry.name, entry.run(), peer=True)
    assert inputs[-3:] == [2, 1, 1]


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


def test_a_function_is_judged_by_the_best_of_its_peers(monkeypatch, uncompiled):
    first_calls_take(monkeypatch)
    seconds = {"Tilewright": 2, f"{EAGER} (oneDNN packed)": 3, COMPILED: 4, f"{COMPILED} (frozen)": 1}
    monkeypatch.setattr(
        functions, "interleave", lambda runs: {name: Timing([seconds.get(name, 9)]) for name in runs}
    )
    race = partial(functions.race, torch.mm, torch.mm, list(torch.randn(2, 8, 8)), torch)
    assert race(weights=[1]).cells() == ["2.00 s", "1.50x (oneDNN packed)", "2.00x", "0.50x", "0.50x"]
    assert race().cells() == ["2.00 s", "4.50x", "2.00x", "", "2.00x"]


def test_a_functions_peer_that_goes_wrong_is_refused(monkeypatch):
    monkeypatch.setattr(peers, "compiled", lambda run, torch, mode: torch.sub)
    with pytest.raises(BenchError, match=r"torch\.compile gave a wrong result"):
        functions.race(torch.add, torch.add, list(torch.randn(2, 64)), torch)
