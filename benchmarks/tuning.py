"""How far the cost model's schedules are from tuned ones: `python benchmarks/tuning.py [PATTERN] [SECONDS]`.

Tunes the benchmark's library cases into a temporary directory, and prints the table of docs/performance.md.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import tilewright as tw
from tilewright._core import Kernel
from tilewright.bench.cases import Method, select
from tilewright.bench.workloads.workload import Workload
from tilewright.tools import machine, units


def tuners(workload: Workload) -> list[Callable[..., Any]]:
    """`tune`, with its arguments, for each kernel that the workload calls."""
    if isinstance(workload.kernel, Kernel):
        return [partial(workload.kernel.tune, *workload.arguments)]
    found: list[Callable[..., Any]] = []

    def note(kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        found.append(partial(kernel.tune, *args, **kwargs))
        return kernel(*args, **kwargs)

    with contextlib.ExitStack() as patches:
        for name, kernel in vars(tw.ops).items():
            if isinstance(kernel, Kernel):
                patches.enter_context(mock.patch.object(tw.ops, name, partial(note, kernel)))
        workload.kernel(*workload.arguments)
    return found


def main(pattern: str = "", seconds: str = "30") -> None:
    print(
        machine.describe(),
        "\n\n| Case | Default | Tuned | Default is slower by | Candidates |\n|---|--:|--:|--:|--:|",
    )
    for case in select(pattern):
        if case.method != Method.SPEED or (not pattern and case.name.startswith(("user-", "variant-"))):
            continue
        for tune in tuners(case.workload()):
            tuned = tune(seconds=float(seconds))
            times = map(units.duration, (tuned.default_seconds, tuned.tuned_seconds))
            gap = f"{tuned.default_seconds / tuned.tuned_seconds - 1:.0%}"
            print("|", " | ".join([case.name, *times, gap, str(tuned.candidates)]), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as records:
        os.environ.setdefault("TILEWRIGHT_TUNING_DIR", records)
        main(*sys.argv[1:])
