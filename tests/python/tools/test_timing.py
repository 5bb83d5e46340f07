"""How contenders take turns, on a clock that only they advance."""

from collections import Counter
from types import SimpleNamespace

import pytest

from tilewright.tools import timing
from tilewright.tools.timing import Timing, interleave


def race(monkeypatch, **seconds):
    calls = Counter()
    clock = SimpleNamespace(perf_counter=lambda: sum(seconds[name] * n for name, n in calls.items()))
    monkeypatch.setattr(timing, "time", clock)
    return interleave({name: lambda name=name: calls.update([name]) for name in seconds}), calls


def test_a_ratio_is_taken_within_each_round():
    assert Timing([2, 20, 3]).ratio_to(Timing([1, 10, 9])) == 2


def test_a_contender_that_takes_seconds_is_called_less_and_never_in_vain(monkeypatch):
    timings, calls = race(monkeypatch, quick=1e-3, steady=0.1, slow=1.5, glacial=60)
    assert [len(timing.rounds) for timing in timings.values()] == [5, 5, 3, 1]
    assert (calls["steady"], calls["slow"], calls["glacial"]) == (5, 3, 1)
    assert timings["glacial"].ratio_to(timings["quick"]) == pytest.approx(60_000)


def test_short_calls_are_timed_in_batches_in_every_round(monkeypatch):
    timings, _ = race(monkeypatch, tiny=2e-5, quick=1e-3)
    assert timings["tiny"].rounds == pytest.approx([2e-5] * 25)
