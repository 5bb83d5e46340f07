"""What this machine can do at best, measured by small C++ probes on the threads that kernels use."""

import functools
import platform
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright.tools.allocator import fresh_pages
from tilewright.tools.timing import Timing, time_calls

# "memory" is the bandwidth of reading. "update" is that of changing data in place, where a byte counts twice.
Resource = Literal["float32", "bfloat16", "int8", "memory", "update"]
RESOURCES: tuple[Resource, ...] = get_args(Resource)

_PEAK_STEPS = 8192  # a few milliseconds in all
_TASKS, _TASK_BYTES = 1024, 1 << 20  # far more than any cache
_TRIES, _TRY_SECONDS = 3, 0.1  # at least so many, for at least so long


@dataclass(frozen=True)
class Limit:
    """`run` does `work`, in operations or bytes, as fast as the machine can."""

    run: Callable[[], object]
    work: float

    def rate(self, timing: Timing) -> float:
        return self.work / timing.seconds

    def share(self, timing: Timing, work: float, contender: Timing) -> float:
        """The fraction of this limit that a contender reached, in the same rounds, on its own `work`."""
        return work / self.work * timing.ratio_to(contender)


def limit(resource: Resource) -> Limit:
    if resource in ("memory", "update"):
        return _bandwidth(update=resource == "update")
    return _peak(resource)


@functools.cache
def best_rate(resource: Resource, threads: int) -> float | None:
    """Operations or bytes a second, or None if there is no memory for the probe.

    Noise only ever slows a probe, so this is the best of several tries.
    """
    before = _core.chosen_num_threads()
    tw.set_num_threads(threads)
    try:
        probe = limit(resource)
        seconds: list[float] = []
        while len(seconds) < _TRIES or sum(seconds) < _TRY_SECONDS:
            seconds.append(time_calls(probe.run)[0])
    except MemoryError:
        return None
    finally:
        tw.set_num_threads(before)
    return probe.work / min(seconds)


def processor() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def describe() -> str:
    threads = tw.get_num_threads()
    return f"{processor()}, target {_core.target_name()}, {threads} thread{'s' if threads > 1 else ''}"


def _probe(name: str) -> _core.Probe:
    return _core.Probe((files("tilewright.tools") / "probes" / name).read_text())


def _peak(resource: Resource) -> Limit:
    probe = _probe("peak.cpp")
    operations = np.zeros(1)

    def run() -> None:
        probe.run([operations.ctypes.data], [RESOURCES.index(resource), _PEAK_STEPS])

    run()
    return Limit(run, float(operations[0]))


def _bandwidth(*, update: bool) -> Limit:
    probe = _probe("memory.cpp")
    words = fresh_pages(_TASKS * _TASK_BYTES).view(np.uint64)
    words[:] = 1  # untouched pages would all be one page of zeros
    sums = np.zeros(_TASKS, np.uint64)

    def run(prefetches: bool) -> object:
        probe.run([words.ctypes.data, sums.ctypes.data], [_TASKS, _TASK_BYTES, int(update), int(prefetches)])
        return sums

    ways = [functools.partial(run, prefetches) for prefetches in (False, True)]
    gain = statistics.median(time_calls(ways[0])[0] / time_calls(ways[1])[0] for _ in range(3))
    return Limit(ways[gain > 1], _TASKS * _TASK_BYTES * (2 if update else 1))
