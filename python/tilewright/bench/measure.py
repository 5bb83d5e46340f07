"""The ways in which the benchmark measures a workload."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from types import ModuleType
from typing import assert_never

import tilewright as tw
from tilewright import _core
from tilewright.bench import peers
from tilewright.bench.cases import Case, Method
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads.workload import COMPILED, Workload
from tilewright.tools import machine
from tilewright.tools.timing import interleave

OURS = "Tilewright"


@dataclass(frozen=True)
class Peer:
    seconds: float
    speedup: float  # ours over theirs
    form: str = ""  # the fastest, where there are several


@dataclass(frozen=True)
class Result:
    seconds: float
    error: float
    resource: str | None = None
    share_of_limit: float | None = None
    extra_bytes: int | None = None
    peers: dict[str, Peer] = field(default_factory=dict)
    baselines: dict[str, Peer] = field(default_factory=dict)


def machine_limits() -> dict[machine.Resource, float]:
    limits = {resource: machine.limit(resource) for resource in machine.RESOURCES}
    timings = interleave({resource: limit.run for resource, limit in limits.items()})
    return {resource: limit.rate(timings[resource]) for resource, limit in limits.items()}


def result_of(case: Case, torch: ModuleType | None) -> Result:
    baselines = {case.baseline[0]: case.baseline[1]()} if case.baseline else {}
    match case.method:
        case Method.SPEED | Method.SPEED_ON_PYTORCH:
            return speed(case.workload(), torch, baselines)
        case Method.SPEED_ON_NUMPY:
            return speed(case.workload(), torch, baselines, numpy_arguments=True)
        case Method.COLD_START | Method.WARM_START:
            return first_call(case.name, torch, warm=case.method == Method.WARM_START)
        case Method.MEMORY:
            return peak_memory(case.name)
    assert_never(case.method)


def speed(
    workload: Workload,
    torch: ModuleType | None,
    baselines: Mapping[str, Workload],
    *,
    numpy_arguments: bool = False,
) -> Result:
    """Warm calls, in turn with the peers, with other kernels of ours and with the probes of the limits."""
    ours = workload.bind(workload.kernel, None if numpy_arguments else torch)
    workload.check(OURS, ours())
    others = {name: other.bind(other.kernel, torch) for name, other in baselines.items()}
    for name, other in baselines.items():
        other.check(name, others[name]())
    entries = peers.entries(workload, torch) if torch else []

    limits = {resource: machine.limit(resource) for resource in workload.work}
    probes: dict[str, Callable[[], object]] = {resource: limit.run for resource, limit in limits.items()}
    timings = interleave({**probes, OURS: ours, **others, **{entry.name: entry.run for entry in entries}})
    for entry in entries:
        workload.check(entry.name, timings[entry.name].result, peer=True)
    for name, other in baselines.items():
        other.check(name, timings[name].result)
    mine = timings[OURS]

    def shares_of(work: Mapping[machine.Resource, float]) -> dict[str, float]:
        return {name: limits[name].share(timings[name], amount, mine) for name, amount in work.items()}

    shares = shares_of(workload.work)
    if workload.stages:
        shares = {"by stage": sum(max(shares_of(stage).values()) for stage in workload.stages)}
    tightest = max(shares, key=lambda name: shares[name], default=None)

    def compared(name: str, form: str = "") -> Peer:
        return Peer(timings[name].seconds, timings[name].ratio_to(mine), form)

    def fastest(peer: str) -> Peer:
        forms = (compared(entry.name, entry.form) for entry in entries if entry.peer == peer)
        return min(forms, key=lambda form: form.speedup)

    return Result(
        seconds=mine.seconds,
        error=workload.check(OURS, mine.result),
        resource=tightest,
        share_of_limit=shares[tightest] if tightest else None,
        peers={entry.peer: fastest(entry.peer) for entry in entries},
        baselines={name: compared(name) for name in others},
    )


def first_call(case: str, torch: ModuleType | None, *, warm: bool) -> Result:
    """The first call in a new process: the median of three for us, and one for the slow torch.compile."""

    def once(who: str) -> Result:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
            if warm:
                _in_new_process(case, who, cache)
            return _in_new_process(case, who, cache)

    runs = [once(OURS) for _ in range(3)]
    seconds = median(run.seconds for run in runs)
    theirs = {COMPILED: once(COMPILED).seconds} if torch else {}
    return Result(
        seconds=seconds,
        error=max(run.error for run in runs),
        peers={name: Peer(time, time / seconds) for name, time in theirs.items()},
    )


def peak_memory(case: str) -> Result:
    """In a new process, whose pools hold nothing yet: the memory of one call, and the time of the next.

    The peers would not fit in memory.
    """
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
        return _in_new_process(case, OURS, cache, calls=2)


def _in_new_process(case: str, who: str, cache: str, calls: int = 1) -> Result:
    child = subprocess.run(
        [sys.executable, "-m", "tilewright.bench.child", case, who, str(tw.get_num_threads()), str(calls)],
        env={
            **os.environ,
            "TILEWRIGHT_CACHE_DIR": cache,
            "TORCHINDUCTOR_CACHE_DIR": cache,
            "TILEWRIGHT_KERNELS": "",
        },
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=partial(os.sched_setaffinity, 0, _core.process_cpus()),  # OpenMP may have pinned us
    )
    if child.returncode != 0:
        last_words = child.stderr.strip().rpartition("\n")[2]
        raise BenchError(f"{who} failed in a new process: {last_words or f'status {child.returncode}'}")
    return Result(**json.loads(child.stdout.splitlines()[-1]))
