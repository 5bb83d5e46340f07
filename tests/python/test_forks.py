"""Running code in a forked process."""

import os
import select
import signal

import pytest

from tilewright import forks


@pytest.mark.parametrize("error", [ValueError, EOFError])
def test_a_stream_gives_the_items_and_then_the_error(error):
    def produce():
        yield os.getpid()
        raise error("in the child")

    items = forks.stream(produce)
    assert next(items) != os.getpid()
    with pytest.raises(error, match="in the child"):
        next(items)


@pytest.mark.parametrize(
    ("end", "cause", "timed_out"),
    [
        (lambda: os._exit(3), "exit status 3", False),
        (lambda: signal.raise_signal(signal.SIGSEGV), "Segmentation fault", False),
        (lambda: signal.raise_signal(signal.SIGALRM), "Alarm clock", True),
    ],
)
def test_a_death_has_its_cause(end, cause, timed_out):
    with pytest.raises(forks.Died, match=cause) as death:
        list(forks.stream(end))
    assert death.value.timed_out == timed_out


def test_a_stream_that_is_abandoned_leaves_no_process():
    def produce():
        yield os.getpid()
        signal.pause()

    items = forks.stream(produce)
    child = next(items)
    items.close()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def test_the_end_of_the_block_kills_a_whole_group():
    def work(sink):
        if os.fork() == 0:
            os.write(sink.fileno(), b"started")
        with forks.time_limit(60):
            signal.pause()
        os._exit(0)

    with pytest.raises(forks.Died, match="Killed"), forks.running(work, own_group=True) as source:
        assert source.read(7) == b"started"
        kept = os.dup(source.fileno())
    with open(kept, "rb") as pipe:
        assert select.select([pipe], [], [], 30)[0] and pipe.read() == b""  # nothing holds its other end
