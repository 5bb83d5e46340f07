"""`tw.profile` and `kernel.profile`, on real calls."""

import functools
import json
import os
import threading
from collections import Counter, defaultdict
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, random, wide
from tilewright import Tensor
from tilewright.tools import machine, recording

LABEL = 'say "\\" </script>'


@tw.jit(dynamic="t b")
def ragged(x: Annotated[Tensor, "t d"], w: Annotated[Tensor, "d d"], starts: Annotated[Tensor, "b"]):
    for b in tw.parallel(starts.shape[0] - 1):
        start, stop = starts[b], starts[b + 1]
        assert start <= stop, "the starts must ascend"
        with tw.label(LABEL):
            y = x[start:stop] @ w
        with tw.label("centre"):
            x[start:stop] = y - y.mean(axis=0)


def arguments(starts=(0, 100, 1500, 2000)):
    return random(2000, 128), random(128, 128), np.array(starts)


def events(path, phase):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == phase]


def interval(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event["dur"] * 1000)


def assert_nested(slices):
    lanes = defaultdict(list)
    for event in slices:
        lanes[event["tid"]].append(interval(event))
    for intervals in lanes.values():
        ends = []
        for start, end in sorted(intervals, key=lambda pair: (pair[0], -pair[1])):
            while ends and ends[-1] <= start:
                ends.pop()
            assert not ends or end <= ends[-1]
            ends.append(end)


@pytest.fixture
def path(tmp_path, threads):
    threads(3)
    return tmp_path / "trace.json"


def test_the_trace_has_every_task_nested_in_its_lane_with_arrows(path):
    x, w, starts = arguments()
    y = wide(x) @ wide(w)
    with tw.profile(path) as profile:
        ragged(x, w, starts)
    assert_close(x, np.vstack([part - part.mean(axis=0) for part in np.split(y, starts[1:-1])]))

    slices = events(path, "X")
    assert_nested(slices)
    lanes = {e["tid"]: e["args"]["name"] for e in events(path, "M") if e["name"] == "thread_name"}
    assert list(lanes.values()) == ["worker 0", "worker 1", "worker 2"]
    assert {event["tid"] for event in slices} <= set(lanes)
    assert [event["name"] for event in slices if event["cat"] == "call"] == ["ragged"]
    tasks = [event for event in slices if event["cat"] == "task"]
    assert any(LABEL in event["name"] for event in tasks)
    counts = Counter(event["args"]["stage"] for event in tasks)
    assert counts == {stage.number: stage.tasks for stage in profile.stages if stage.tasks}
    assert f"{len(tasks)} tasks" in ragged.explain(*arguments()).splitlines()[1]

    at = {(event["tid"], event["ts"]): event for event in tasks}
    tails = {event["id"]: at[event["tid"], event["ts"]] for event in events(path, "s")}
    heads = {event["id"]: at[event["tid"], event["ts"]] for event in events(path, "f")}
    assert tails.keys() == heads.keys() != set()
    assert all(interval(tails[arrow])[1] <= interval(heads[arrow])[0] for arrow in tails)

    busy = sum(stage.seconds for stage in profile.stages)
    assert 0 < profile.critical_seconds <= min(busy, profile.seconds)
    assert busy == pytest.approx((1 - profile.idle_share) * 3 * profile.seconds)
    assert 0 <= profile.idle_share < 1


def test_each_calling_thread_has_its_own_lanes(path):
    together = threading.Barrier(2)

    def call():
        together.wait()
        ragged(*arguments())

    callers = [threading.Thread(target=call) for _ in range(2)]
    with tw.profile(path) as profile:
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    assert profile.calls == 2
    assert_nested(events(path, "X"))
    names = {event["args"]["name"] for event in events(path, "M") if event["name"] == "thread_name"}
    assert names == {f"worker {n} of thread {caller.native_id}" for n in range(3) for caller in callers}


def test_a_kernels_own_profile_leaves_its_arguments_and_measures_the_machine_once(monkeypatch):
    probed, limit, chosen = [], machine.limit, tw._core.chosen_num_threads()
    monkeypatch.setattr(machine, "limit", lambda resource: probed.append(resource) or limit(resource))
    monkeypatch.setattr(machine, "_TASKS", 8)
    machine.best_rate.cache_clear()
    x, w, starts = arguments()
    profile = ragged.profile(x, w, starts=starts)
    np.testing.assert_array_equal(x, arguments()[0])
    with tw.profile():
        assert "not measured during a recording" in str(profile)
    assert (profile.calls, probed) == (1, [])
    summary = str(profile)
    assert str(profile) == summary
    machine.best_rate.cache_clear()
    assert tw._core.chosen_num_threads() == chosen
    assert sorted(probed) == ["float32", "memory"]
    for words in ("ragged: ", LABEL, "centre", "idle", "critical path", "GFLOP/s", "GB/s"):
        assert words in summary


def test_a_limit_that_there_is_no_memory_to_measure_is_unknown(monkeypatch):
    monkeypatch.setattr(machine, "_TASKS", 2**40)
    monkeypatch.setattr(machine, "best_rate", functools.cache(machine.best_rate.__wrapped__))
    profile = ragged.profile(*arguments())
    assert profile.limit is None
    for words in ("of the limit   unknown", "Measured limits: float32", "too little memory to measure"):
        assert words in str(profile)


def test_a_call_that_fails_is_written_too(path):
    with pytest.raises(ValueError, match="the starts must ascend"), tw.profile(path):
        ragged(*arguments((0, 2000, 1000)))
    assert [event["name"] for event in events(path, "X") if event["cat"] == "call"] == ["ragged"]


def test_calls_past_the_bound_are_counted(path, monkeypatch):
    monkeypatch.setattr(machine, "best_rate", lambda resource, threads: 1e9)
    tasks = sum(stage.tasks for stage in ragged.profile(*arguments()).stages)
    monkeypatch.setattr(recording, "MOST_TASKS", 3 * tasks // 2)
    with tw.profile(path) as profile:
        for _ in range(3):
            ragged(*arguments())
    assert (profile.calls, profile.calls_left_out) == (1, 2)
    assert str(profile).startswith("2 calls left out")
    assert "2 calls left out" in events(path, "M")[0]["args"]["name"]


def test_an_empty_profile(path):
    with tw.profile(path) as profile:
        ragged.interpret(random(2, 4), random(4, 4), np.array([0, 2]))
        with pytest.raises(ValueError, match="only after its `with` block"):
            profile.write_trace(path)
    assert (str(profile), profile.seconds, profile.limit) == ("No compiled kernel was called.", 0, None)
    assert events(path, "X") == []


def test_profiles_do_not_nest():
    with tw.profile() as outer:
        with pytest.raises(ValueError, match="already"), tw.profile():
            pass
        ragged(*arguments())
    assert outer.calls == 1


@pytest.mark.parametrize(("name", "error"), [("no/trace.json", FileNotFoundError), ("", IsADirectoryError)])
def test_a_bad_path_is_refused_before_the_work(tmp_path, name, error):
    with pytest.raises(error) as raised, tw.profile(tmp_path / name):
        pytest.fail("the block ran")
    assert raised.value.filename == str(tmp_path / name)


@pytest.mark.parametrize("permissions", [0o600, 0o664])
def test_a_file_that_is_replaced_keeps_its_permissions(path, permissions):
    path.touch()
    path.chmod(permissions)
    with tw.profile(path):
        pass
    assert (events(path, "X"), path.stat().st_mode & 0o777) == ([], permissions)


def test_a_relative_path_a_link_and_a_pipe_are_what_they_were_on_entry(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    os.symlink(path, "link")
    os.mkdir("elsewhere")
    with tw.profile("link"):
        os.chdir("elsewhere")
    assert (path.parent / "link").is_symlink()
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        with tw.profile("pipe"):
            pass
        assert pipe.read() == path.read_text()


def test_the_package_comes_without_the_tools(python):
    loaded = python(
        "import sys; print(*(name for name in sys.modules if name.startswith('tilewright.tools.')))"
    )
    assert loaded == "tilewright.tools.profile_block"
