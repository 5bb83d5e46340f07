"""Work in other processes, since a fault on the GPU ruins the process that made it."""

import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", f"{__package__}.timing"])


def _serve(pipe: Connection) -> None:
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), True))
        except Exception:
            pipe.send(({"error": traceback.format_exc(limit=-2)[-1500:]}, False))


class Worker:
    """A process that keeps its state between calls, and is replaced when one of them fails."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(
        self, seconds: float, function: Callable[..., dict[str, Any]], *arguments: Any
    ) -> dict[str, Any]:
        left = self._deadline - time.monotonic()
        if left <= 0:
            return {"error": "there was no time left to run it"}
        if self._child is None:
            ours, theirs = _CONTEXT.Pipe()
            self._child = _CONTEXT.Process(target=_serve, args=(theirs,)), ours
            self._child[0].start()
            theirs.close()
        pipe, seconds = self._child[1], min(seconds, left)
        outcome, is_sound = {"error": f"it did not end in {seconds:.0f} s"}, False
        try:
            pipe.send((function, arguments))
            if pipe.poll(seconds):
                outcome, is_sound = pipe.recv()
        except (EOFError, OSError):
            outcome = {"error": "its process died"}
        if not is_sound:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child is not None:
            self._child[0].kill()
            self._child[0].join()
            self._child = None
