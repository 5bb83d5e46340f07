"""Seeded mutation fuzzing of what Tilewright parses. CONTRIBUTING.md has the method and the commands.

Each reader's module has a class `Reader(directory)`. Its `make(rng)` gives an input, and its `read(input)`
either returns, raises one of its `REFUSALS`, or has found a fault.
"""

import importlib
import random
import re
import signal

NAMES = ("shapes", "records", "manifests", "plans", "checkpoints")
SECONDS = 5  # of the processor, for one input

# Python's and the libraries' words, which name nothing in the input.
_UNCLEAR = re.compile(
    r"^$|^(Exceeds the limit|invalid literal|'utf-8' codec|embedded null|(not enough|too many) values"
    r"|cannot (reshape|convert)|Expecting |Maximum allowed|negative dimensions|array is too big|std::)"
    r"|^\S+ is not in list|^list\.index|MemoryError|can't allocate memory"
)


class TooSlow(BaseException):
    """No `except Exception` takes it for a refusal."""


def _too_slow(*_):
    raise TooSlow(f"an input took more than {SECONDS} s")


def reader_of(name, directory):
    return importlib.import_module(f"{__name__}.{name}").Reader(directory)


def attempt(reader, seed):
    """Whether the seed's input is accepted. Anything but that or a clear refusal is raised."""
    made = reader.make(random.Random(seed))
    handler = signal.signal(signal.SIGPROF, _too_slow)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        reader.read(made)
    except reader.REFUSALS as error:
        if _UNCLEAR.search(str(error)):
            raise
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    return True
