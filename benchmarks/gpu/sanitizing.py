"""Runs cases under compute-sanitizer."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .checking import check_case

_STARTS, _WRONG, _ENDS = "case starts: ", "case fails: ", "case ends\n"
_SUMMARY = re.compile(r"=+ (ERROR|RACECHECK) SUMMARY: .*")  # of all the cases in a process


def sanitize(root: Path, tool: str, cases: Sequence[str], deadline: float) -> dict[str, dict[str, Any]]:
    """Leaves out the cases that there is no time for."""
    command = ["compute-sanitizer", "--tool", tool, "--kernel-name", "kns=tw_", "--show-backtrace", "no"]
    command += ["--print-limit", "0"]
    command += ["--report-api-errors", "no", "--padding", "1024"] if tool == "memcheck" else []
    outcomes: dict[str, dict[str, Any]] = {}
    while cases and (left := deadline - time.monotonic()) > 0:
        process = subprocess.Popen(
            [*command, sys.executable, "-m", "gpu.sanitizing", *cases],
            cwd=root,
            env=os.environ
            | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so that each tensor has its own bounds
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=left)
        if is_late := process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        before, *parts = process.communicate()[0].split(_STARTS)
        for name, _, rest in (part.partition("\n") for part in parts):
            # A finding may be printed after its case has ended.
            report, has_ended = _SUMMARY.sub("", rest.replace(_ENDS, "")), _ENDS in rest
            if "=====" in report or _WRONG in report or not (has_ended or is_late):
                outcomes[name] = {"error": report[:1500]}
            elif has_ended:
                outcomes[name] = {}
        if not parts and not is_late:
            return outcomes | {name: {"error": before[-1500:]} for name in cases}
        cases = cases[len(parts) :]
    return outcomes


if __name__ == "__main__":
    for case in sys.argv[1:]:
        print(_STARTS + case, flush=True)
        if error := check_case(Path.cwd(), case).get("error"):
            print(_WRONG + error)
        print(_ENDS, end="", flush=True)
