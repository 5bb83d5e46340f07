"""Builds, checks and times a bundle from `make gpu-bundle`, in which this file is run.py.

It needs an H100 or H200, nvcc and PyTorch. It writes all that it finds to a JSON report, and exits with 1 if
anything failed.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpu import building, checking, sanitizing, timing
from gpu.workers import Worker

ROOT = Path(__file__).resolve().parent
JOBS = len(os.sched_getaffinity(0))


def check_cases(cases: Sequence[str], deadline: float) -> dict[str, Any]:
    def check(share: Sequence[str]) -> dict[str, Any]:
        worker = Worker(deadline)
        outcomes = {name: worker.call(30, checking.check_case, ROOT, name) for name in share}
        worker.close()
        return outcomes

    with ThreadPoolExecutor(4) as pool:
        return {
            name: x for part in pool.map(check, [cases[i::4] for i in range(4)]) for name, x in part.items()
        }


def time_workload(name: str, schedules: Sequence[Mapping[str, Any]], worker: Worker, compiles: bool) -> Any:
    """The first schedule is the compiler's own choice."""
    folders = [ROOT / "libraries" / schedule["library"] for schedule in schedules]
    figures = worker.call(90, timing.compare_library, name, folders[0], compiles)
    figures["schedules"] = [
        dict(schedule) | worker.call(20, timing.measure, name, folder)
        for schedule, folder in zip(schedules, folders, strict=True)
    ]
    worker.close()
    return figures


def sanitize(cases: Sequence[str], deadline: float) -> dict[str, Any]:
    shares = max(JOBS // 3, 1)
    with ThreadPoolExecutor(2 * shares) as pool:
        runs = {
            tool: [
                pool.submit(sanitizing.sanitize, ROOT, tool, cases[i::shares], deadline)
                for i in range(shares)
            ]
            for tool in ("memcheck", "racecheck")
        }
    return {tool: {name: x for run in own for name, x in run.result().items()} for tool, own in runs.items()}


def stages(options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    deadline = time.monotonic() + 60 * options.minutes - 5
    manifest = json.loads((ROOT / "manifest.json").read_text())
    cases, workloads = (
        {name: x for name, x in manifest[part].items() if re.search(options.only, name)}
        for part in ("cases", "workloads")
    )
    libraries = {x for names in cases.values() for x in names}
    libraries |= {x["library"] for schedules in workloads.values() for x in schedules}
    if not libraries:
        sys.exit(f"no case or workload matches {options.only!r}")
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    yield "device", subprocess.run(query, capture_output=True, text=True).stdout.strip()
    yield "torch", sys.modules["torch"].__version__
    yield "exports that failed", manifest["exports"]

    workers, compiles = {name: Worker(deadline) for name in workloads}, not options.no_compile
    try:
        with ThreadPoolExecutor(1) as builder, ThreadPoolExecutor(max(JOBS // 2, 1)) as pool:
            built = builder.submit(building.build, ROOT, sorted(libraries), JOBS, deadline)
            list(pool.map(lambda name: workers[name].call(180, timing.prepare, name, compiles), workers))
        yield "libraries", built.result()
        yield "cases", check_cases(list(cases), deadline)
        yield (
            "workloads",
            {name: time_workload(name, x, workers[name], compiles) for name, x in workloads.items()},
        )
    finally:
        for worker in workers.values():
            worker.close()
    if shutil.which("compute-sanitizer") and not options.no_sanitizer:
        yield from sanitize(list(cases), deadline).items()


def failures(outcome: object, path: str = "") -> Iterator[str]:
    if isinstance(outcome, dict) and "error" in outcome:
        yield f"{path}: {outcome['error']}"
    parts = (
        outcome.items()
        if isinstance(outcome, dict)
        else enumerate(outcome)
        if isinstance(outcome, list)
        else ()
    )
    for key, part in parts:
        yield from failures(part, f"{path} / {key}" if path else str(key))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.json"))
    parser.add_argument("--minutes", type=float, default=8, help="after which nothing more is run")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases and workloads to run")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--no-sanitizer", action="store_true")
    options = parser.parse_args()
    if missing := [tool for tool in ("nvcc", "nvidia-smi") if not shutil.which(tool)]:
        sys.exit(f"this needs {' and '.join(missing)} on the PATH")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # each workload has a process already

    start = time.monotonic()
    report: dict[str, Any] = {"format": "tilewright gpu report", "version": 1}
    for stage, outcome in stages(options):
        report |= {stage: outcome, "seconds": round(time.monotonic() - start)}
        options.report.write_text(json.dumps(report, indent=1) + "\n")
        told = (
            f"{len(outcome)} ran, {len(list(failures(outcome)))} failed"
            if isinstance(outcome, dict)
            else outcome
        )
        print(f"{report['seconds']:4} s  {stage}: {told}", flush=True)
    failed = list(failures(report))
    rows = [timing.table_row(name, x) for name, x in report["workloads"].items() if "seconds" in x]
    print(*(failure[:300] for failure in failed), "", timing.TABLE_HEAD, *rows, sep="\n")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
