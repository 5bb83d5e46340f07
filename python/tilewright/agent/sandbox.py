"""Running the jobs, and with them all submitted code, away from the orchestrator and its credentials."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilewright import _core
from tilewright.agent.errors import AgentError, Refused
from tilewright.agent.state import State

# What Python, the C++ compiler and the libraries' threads need.
_INHERITED = (
    *("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "CXX", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("TILEWRIGHT_TARGET", "TILEWRIGHT_CORES", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
)
QUICK, SLOW = 180.0, 900.0  # seconds for a job that only runs references, and for one that compiles


def _memory_limit() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _expanded(setting: str) -> str:
    """With the user's home for each `~` that starts a path, since the worker has another."""
    return re.sub(r"(?<![^\s:])~[^/\s:]*", lambda home: os.path.expanduser(home[0]), setting)


class Sandbox:
    """A worker, which is started when it is first needed. Each job runs in a new fork of it."""

    def __init__(self, state: State, seconds_left: Callable[[], float]) -> None:
        self._state, self._seconds_left = state, seconds_left
        self._worker: subprocess.Popen[bytes] | None = None

    def run(self, job: str, seconds: float, /, **arguments: object) -> Any:
        """What a function in `jobs`, such as "speed.race", returns. Raises Refused if it does not."""
        worker = self._worker = self._worker or self._start()
        assert worker.stdin and worker.stdout
        order = {
            "job": job,
            "state": self._state.model_dump(mode="json", exclude={"journal", "files"}),
            "arguments": arguments,
            "seconds": max(min(seconds, self._seconds_left()), 0),
            "memory": _memory_limit(),
        }
        with suppress(BrokenPipeError):
            worker.stdin.write(json.dumps(order).encode() + b"\n")
            worker.stdin.flush()
        if not (line := worker.stdout.readline()):
            raise AgentError(f"the process that runs the gates has ended, with status {worker.wait()}")
        reply = json.loads(line)
        if "refusal" in reply:
            raise Refused(reply["refusal"])
        return reply["value"]

    def close(self) -> None:
        """At the end of its input the worker stops its job, and removes its directory."""
        if self._worker:
            self._worker.communicate()
            self._worker = None

    def _start(self) -> subprocess.Popen[bytes]:
        ours = {
            "PYTHONPATH": os.pathsep.join(path for path in sys.path if os.path.isabs(path)),
            "TILEWRIGHT_CACHE_DIR": _core.cache_location(),
        }
        scratch = tempfile.mkdtemp(prefix="tilewright-agent-")
        # PyTorch takes seconds to load, which each job would spend again.
        preloaded = ["torch._dynamo"] if self._state.given else []
        return subprocess.Popen(
            [sys.executable, "-B", "-P", "-m", "tilewright.agent.jobs.worker", scratch, *preloaded],
            env={name: _expanded(os.environ[name]) for name in _INHERITED if name in os.environ}
            | ours
            | {"HOME": scratch, "TMPDIR": scratch},
            cwd=scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
