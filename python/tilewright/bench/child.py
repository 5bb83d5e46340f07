"""`python -m tilewright.bench.child CASE WHO THREADS CALLS`: the first calls in a new process."""

import json
import re
import sys
from pathlib import Path

import tilewright as tw
from tilewright.bench.cases import CASES
from tilewright.bench.errors import BenchError
from tilewright.bench.measure import OURS
from tilewright.bench.peers import compiled, load_torch
from tilewright.bench.workloads.workload import outputs
from tilewright.tools.timing import time_calls


def _status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def _main(name: str, who: str, threads: str, calls: str) -> None:
    tw.set_num_threads(int(threads))
    (workload,) = (case.workload() for case in CASES if case.name == name)
    torch = None if who == OURS else load_torch()
    run = workload.bind(compiled(workload.forms[0].make(torch), torch) if torch else workload.kernel, torch)

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak from making the arguments
    before = _status_bytes("VmRSS")
    seconds, result = time_calls(run)
    extra_bytes = max(_status_bytes("VmHWM") - before - sum(x.nbytes for x in outputs(result)), 0)
    for _ in range(1, int(calls)):
        seconds, result = time_calls(run)

    error = workload.check(who, result, peer=who != OURS)
    print(json.dumps({"seconds": seconds, "error": error, "extra_bytes": extra_bytes}))


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except BenchError as error:  # the parent reports the last line, of this or of a traceback
        sys.exit(str(error))
