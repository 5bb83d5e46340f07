"""`python -m tilewright.agent.jobs.worker SCRATCH [MODULE...]`: a job for each line of input.

The worker runs no submitted code. It forks for each job, and ends the job's process group when the job
returns, when its time is up, or when the input ends, as it does if the orchestrator is killed.
"""

import importlib
import json
import os
import resource
import select
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError
from pydantic_core import to_json

from tilewright import forks
from tilewright.agent.errors import Refused, problems
from tilewright.agent.jobs import algorithm, design, plan, speed, verification  # noqa: F401 (for the forks)
from tilewright.agent.state import State
from tilewright.language.tracing import printable
from tilewright.tools import units
from tilewright.tools.verify.errors import describe

_LARGEST_FILE, _LONGEST_REFUSAL = 1 << 30, 6000
_REPLY = "reply.json"


def _confine(directory: Path, memory: int) -> None:
    os.chdir(directory)
    os.environ["TILEWRIGHT_TUNING_DIR"] = str(directory / "tuning")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_FSIZE: _LARGEST_FILE}
    for kind, most in limits.items():
        least = min([most, *(each for each in resource.getrlimit(kind) if each != resource.RLIM_INFINITY)])
        resource.setrlimit(kind, (least, least))


def _attempt(order: dict[str, Any]) -> dict[str, Any]:
    module, function = order["job"].split(".")
    try:
        job = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        return {"value": job(State.model_validate(order["state"]), **order["arguments"])}
    except Refused as error:
        refusal = str(error)
    except ValidationError as error:
        refusal = problems(error)
    except (Exception, SystemExit) as error:
        refusal = describe(error)
    if "MemoryError" in refusal:
        refusal += f"\nA gate may use {units.size(order['memory'])} of memory."
    return {"refusal": printable(refusal[:_LONGEST_REFUSAL])}


def _be_job(order: dict[str, Any], directory: Path, done: BinaryIO) -> None:
    """The reply is JSON, since unpickling what submitted code has written would run it in the worker."""
    _confine(directory, order["memory"])
    os.register_at_fork(after_in_child=lambda: os.dup2(0, done.fileno()))  # only the job's own end counts
    (directory / _REPLY).write_bytes(to_json(_attempt(order)))


def _supervise(order: dict[str, Any], directory: Path) -> bytes:
    try:
        with forks.running(partial(_be_job, order, directory), own_group=True) as ended:
            ready, _, _ = select.select([ended, sys.stdin], [], [], order["seconds"])
    except forks.Died as death:
        late = f"the code did not finish in {order['seconds']:.0f} s"
        return to_json({"refusal": f"the code ended its process ({death})" if ready else late})
    return (directory / _REPLY).read_bytes()


def _main(scratch: str, *preloaded: str) -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints is no reply
    try:
        for module in preloaded:
            importlib.import_module(module)
        while (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as directory:
                reply = _supervise(json.loads(line), Path(directory))
            with suppress(BrokenPipeError):
                replies.write(reply + b"\n")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # PyTorch takes a second to unload


if __name__ == "__main__":
    _main(*sys.argv[1:])
