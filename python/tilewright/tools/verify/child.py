"""Running code that may fault or never end, in a forked process."""

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NoReturn, TypeVar

_T = TypeVar("_T")


class Died(Exception):
    def __init__(self, status: int) -> None:
        number = -os.waitstatus_to_exitcode(status)
        super().__init__(signal.strsignal(number) if number > 0 else f"exit status {-number}")
        self.timed_out = number == signal.SIGALRM


@contextlib.contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    """For use in the child, which the alarm ends."""
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def stream(produce: Callable[[], Iterable[_T]]) -> Iterator[_T]:
    """What `produce` yields in a child. Raises what that raises, or Died."""
    reader, writer = os.pipe()
    with open(reader, "rb") as source, open(writer, "wb") as sink:
        # Python warns of a fork beside other threads. The runtime allows it, and the child runs no BLAS.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            source.close()
            _serve(produce, sink)
        try:
            sink.close()
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                while not isinstance(item := pickle.load(source), Exception):
                    yield item
                raise item
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(child, 0)
    if status:
        raise Died(status)


def _serve(produce: Callable[[], Iterable[object]], sink: BinaryIO) -> NoReturn:
    def send(item: object) -> None:
        pickle.dump(item, sink)
        sink.flush()

    try:
        # A fault is an answer here, and needs no traceback or core file.
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        warnings.simplefilter("ignore")  # of the specialisations that other layouts make
        try:
            for item in produce():
                send(item)
        except Exception as error:
            send(error)
        os._exit(0)
    finally:
        os._exit(1)
