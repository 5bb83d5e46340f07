"""Running code that may fault or never end, in a forked process."""

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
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


@contextlib.contextmanager
def running(work: Callable[[BinaryIO], None], *, own_group: bool = False) -> Iterator[BinaryIO]:
    """A child calls `work` with one end of a pipe, and the block gets the other. Raises Died if it fails.

    An exception in the block kills the child. Otherwise the end of the block waits for it, unless it has its
    `own_group` of processes: then it is killed if it still runs, and so is everything that it started.
    """
    reader, writer = os.pipe()
    with open(reader, "rb") as source, open(writer, "wb") as sink:
        # Python warns of a fork beside other threads, such as BLAS's idle ones. Our runtime allows it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            _be_child(work, source, sink, own_group)
        try:
            sink.close()
            if own_group:
                with contextlib.suppress(OSError):
                    os.setpgid(child, child)  # whichever of the two gets there first
            yield source
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            if own_group:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child, signal.SIGKILL)
            source.close()  # or the child might wait for room in the pipe
            _, status = os.waitpid(child, 0)
    if status:
        raise Died(status)


def stream(produce: Callable[[], Iterable[_T]]) -> Iterator[_T]:
    """What `produce` yields in a child. Raises what that raises, or Died."""
    with running(partial(_send, produce)) as source:
        while True:
            try:
                item = pickle.load(source)
            except (EOFError, pickle.UnpicklingError):  # the child has ended, perhaps within an item
                return
            if isinstance(item, Exception):
                raise item
            yield item


def _be_child(
    work: Callable[[BinaryIO], None], source: BinaryIO, sink: BinaryIO, own_group: bool
) -> NoReturn:
    try:
        source.close()
        if own_group:
            os.setpgid(0, 0)
        # A fault is an answer here, and needs no traceback or core file.
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        work(sink)
        sink.flush()
        os._exit(0)
    finally:
        os._exit(1)


def _send(produce: Callable[[], Iterable[object]], sink: BinaryIO) -> None:
    warnings.simplefilter("ignore")  # such as of the specialisations that other layouts make
    try:
        for item in produce():
            pickle.dump(item, sink)
            sink.flush()
    except Exception as error:
        pickle.dump(error, sink)
