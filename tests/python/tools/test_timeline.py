"""The arithmetic of a profile, on made-up recordings whose answers can be worked out by hand."""

import json
from types import SimpleNamespace as Record

import numpy as np
import pytest

from tilewright.tools import machine
from tilewright.tools.profile import Profile
from tilewright.tools.recording import Recording

US = 1000


@pytest.fixture(autouse=True)
def rates(monkeypatch):
    """A machine with round figures, and a list of what was asked of it."""
    asked = []

    def best_rate(resource, threads):
        asked.append(resource)
        return {"float32": 1e9, "bfloat16": 2e9, "int8": 4e9, "memory": 1e9}[resource] * threads

    monkeypatch.setattr(machine, "best_rate", best_rate)
    return asked


def task(worker, start, end, *needs):
    return Record(worker=worker, start=start * US, end=end * US, needs=list(needs))


def launch(stage, *tasks, after=()):
    return Record(stage=stage, tasks=list(tasks), after=list(after))


def graph(start, end, *launches, parent=None):
    return Record(parent=parent, start=start * US, end=end * US, launches=list(launches))


def work(products=None, arithmetic=0, nbytes=0, known=True):
    return Record(products=products or {}, arithmetic=arithmetic, bytes=nbytes, known=known)


def recorded(end, *graphs, works=None):
    stages = [Record(name=f"s{n}", location=Record(file="/a/k.py", line=n + 1)) for n in range(4)]
    call = Record(
        plan=Record(name="kernel", stages=stages),
        estimate=Record(stages=works or [work()] * 4),
        caller=7,
        threads=2,
        start=0,
        end=end * US,
        graphs=list(graphs),
    )
    return Profile(Recording([call]))


def microseconds(profile, field):
    return [round(getattr(stage, field) * 1e6) for stage in profile.stages]


def arrows(profile, path):
    """The start of the task at each end."""
    profile.write_trace(path)
    events = json.loads(path.read_text())["traceEvents"]
    tails = {event["id"]: event["ts"] for event in events if event["ph"] == "s"}
    return sorted((tails[event["id"]], event["ts"]) for event in events if event["ph"] == "f")


def test_the_critical_path_is_the_longest_chain_and_an_arrow_comes_from_the_last_to_end(tmp_path):
    first = launch(1, task(0, 10, 50), task(1, 11, 41), task(1, 41, 61))
    second = launch(2, task(0, 61, 71, (0, 0, 3)), task(1, 62, 77, (0, 1, 2)))
    profile = recorded(100, graph(10, 80, first, second))
    assert microseconds(profile, "seconds") == [30, 90, 25, 0]
    assert microseconds(profile, "critical_seconds") == [30, 40, 10, 0]
    assert profile.critical_seconds == pytest.approx(80e-6)
    assert profile.idle_share == pytest.approx(1 - 145 / 200)
    assert arrows(profile, tmp_path / "trace.json") == [(11, 62), (41, 61)]
    assert "critical path  80.0 us, 80% of the time, through stages 1 > 2" in str(profile)


def test_a_task_is_not_charged_for_its_graphs_nor_for_what_its_worker_did_meanwhile():
    outer = graph(5, 95, launch(1, task(0, 5, 60), task(1, 6, 90)))
    # While its own graph finishes elsewhere, worker 0 runs a task of the other's.
    own = graph(10, 58, launch(2, task(0, 10, 20), task(1, 12, 30)), parent=(0, 0, 0))
    other = graph(8, 70, launch(2, task(0, 22, 57), task(1, 31, 68)), parent=(0, 0, 1))
    later = graph(72, 88, launch(3, task(1, 73, 87)), parent=(0, 0, 1))
    profile = recorded(100, outer, other, own, later)
    assert microseconds(profile, "seconds") == [10, 7 + 6, 10 + 18 + 35 + 37, 14]
    assert microseconds(profile, "critical_seconds") == [10, 6, 37, 14]
    assert [stage.tasks for stage in profile.stages] == [0, 2, 4, 1]


def test_a_wait_reaches_through_an_empty_launch_and_past_a_task_that_never_ran(tmp_path):
    first = launch(1, task(0, 0, 30), task(-1, 0, 0))
    profile = recorded(50, graph(0, 50, first, launch(2, after=[0]), launch(3, task(1, 31, 41), after=[1])))
    assert microseconds(profile, "critical_seconds") == [0, 30, 0, 10]
    assert arrows(profile, tmp_path / "trace.json") == [(0, 31)]


def test_each_range_of_tasks_gives_one_arrow(tmp_path):
    rng, count = np.random.default_rng(0), 77
    starts = 2 * rng.permutation(count)
    ranges = [sorted(rng.choice(count + 1, 2, replace=False).tolist()) for _ in range(200)]
    first = launch(1, *(task(0, start, start + 1) for start in starts.tolist()))
    second = launch(2, *(task(1, 200 + n, 201 + n, (0, *among)) for n, among in enumerate(ranges)))
    expected = [(starts[lo:hi].max(), 200 + n) for n, (lo, hi) in enumerate(ranges)]
    assert arrows(recorded(400, graph(0, 400, first, second)), tmp_path / "trace.json") == sorted(expected)


def test_each_stage_is_measured_against_the_resource_that_bounds_it(rates):
    works = [
        work(),
        work({"bfloat16": 80e3}, arithmetic=10e3, nbytes=20e3),
        work(arithmetic=1e3, nbytes=60e3),
        work({"float64": 2e3}, known=False),
    ]
    launches = launch(1, task(0, 0, 100)), launch(2, task(1, 0, 40)), launch(3, task(1, 40, 80))
    profile = recorded(100, graph(0, 100, *launches), works=works)
    assert (profile.seconds, rates) == (pytest.approx(100e-6), [])
    assert [stage.limit for stage in profile.stages] == [
        None,
        ("bfloat16", pytest.approx(0.5), True),
        ("memory", pytest.approx(1.5), True),
        ("float32", pytest.approx(0.1), False),
    ]
    assert profile.limit == ("memory", pytest.approx(0.4), False)
    for words in ("50% bfloat16  s1 (k.py:2)", "150% memory", "at least 10%", "in a cache can exceed"):
        assert words in str(profile)
    assert "int8" not in rates
