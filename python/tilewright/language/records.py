"""Tuning records: a JSON file for each specialisation of a kernel and each kind of processor.

docs/tuning.md describes the format. Every later release must read each version of it.
"""

import fcntl
import functools
import itertools
import json
import math
import os
import re
import warnings
import zlib
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from tilewright import _core, files

_FORMAT, _VERSION = "tilewright tuning record", 1
_SETTING_FIELDS = ("blocks", "parallel", "order", "forms", "split", "tasks_per_worker")
_PROCESSOR_FIELDS = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
# An entry serves sizes and integers within this factor of its own. Further away, it may well be slower.
_REACH = Fraction(3, 2)
_MOST = 2**63 - 1


@dataclass(frozen=True)
class Entry:
    """The outcome of tuning at some sizes. With no settings, the compiler's own choices were the best."""

    sizes: dict[str, int]
    threads: int
    default_seconds: float
    tuned_seconds: float
    settings: dict[str, _core.Setting]

    def ranges(self) -> dict[str, tuple[int, int]]:
        """That the default was best says nothing against another entry at other sizes."""
        reach = _REACH if self.settings else Fraction(1)
        ends = {name: sorted((n / reach, n * reach)) for name, n in self.sizes.items()}
        return {
            name: (max(math.ceil(low), -_MOST), min(math.floor(high), _MOST))
            for name, (low, high) in ends.items()
        }

    def serves(self, sizes: dict[str, int]) -> bool:
        return all(low <= sizes.get(name, low) <= high for name, (low, high) in self.ranges().items())


def directory() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_TUNING_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    data = os.path.expanduser(os.environ.get("XDG_DATA_HOME", ""))
    return Path(data if os.path.isabs(data) else os.path.expanduser("~/.local/share"), "tilewright", "tuning")


@functools.cache
def _processor() -> str:
    with open("/proc/cpuinfo", errors="replace") as lines:
        pairs = (line.partition(":") for line in itertools.takewhile(str.strip, lines))
        fields = {name.strip(): value.strip() for name, _, value in pairs}
    return ", ".join(
        [*(fields[name] for name in _PROCESSOR_FIELDS if name in fields), f"{os.cpu_count()} CPUs"]
    )


def _decode(entry: dict[str, Any]) -> Entry:
    sizes = dict(entry["sizes"])
    if not all(type(size) is int and abs(size) <= _MOST + 1 for size in sizes.values()):
        raise TypeError
    settings = {
        key: _core.Setting(*(setting[field] for field in _SETTING_FIELDS))
        for key, setting in entry["settings"].items()
    }
    "".join([*sizes, *settings]).encode()  # raises for a name that the core cannot take
    return Entry(sizes, entry["threads"], entry["default_seconds"], entry["tuned_seconds"], settings)


def _encode(entry: Entry) -> dict[str, Any]:
    settings = {
        key: {field: getattr(setting, field) for field in _SETTING_FIELDS}
        for key, setting in entry.settings.items()
    }
    return vars(entry) | {"settings": settings}


class Record:
    def __init__(self, name: str, program: _core.Program) -> None:
        self._program = program
        fingerprint, target = program.fingerprint(), _core.target_name()
        self._header = {
            "format": _FORMAT,
            "version": _VERSION,
            "kernel": name,
            "fingerprint": fingerprint,
            "processor": _processor(),
            "target": target,
        }
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name)[:40]
        self.path = (
            directory() / f"{stem}-{fingerprint}-{target}-{zlib.crc32(_processor().encode()):08x}.json"
        )

    def read(self) -> list[Entry]:
        """The newest entry first. Raises ValueError for a file that this release cannot read."""
        try:
            record = json.loads(self.path.read_bytes())
            if record["format"] == _FORMAT and record["version"] == _VERSION:
                return [_decode(entry) for entry in record["entries"]]
            problem = f"it is version {record['version']!r} of {record['format']!r}; upgrade Tilewright"
        except FileNotFoundError:
            return []
        except (OSError, ValueError, RecursionError) as error:
            problem = str(error)
        except KeyError as error:
            problem = f"it lacks {error}"
        except (TypeError, AttributeError):
            problem = "one of its values has the wrong type"
        raise ValueError(f"cannot read the tuning record {self.path}: {problem}")

    def add(self, entry: Entry) -> None:
        """Replaces any entry for the same sizes, and puts the record to use."""
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # against another process that tunes at other sizes
            entries = [entry, *(old for old in self.read() if old.sizes != entry.sizes)]
            text = json.dumps(self._header | {"entries": list(map(_encode, entries))}, indent=1) + "\n"
            files.replace(self.path, [text.encode()])
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # closing is not enough if a fork has copied it
            os.close(folder)
        self.use()

    def use(self) -> None:
        self._program.set_tunings([(entry.ranges(), entry.settings) for entry in self.read()])


def use_record(name: str, program: _core.Program) -> None:
    """A record that cannot be read costs only speed, so it is a warning here."""
    if not os.path.isdir(directory()):
        return
    record = Record(name, program)
    try:
        record.use()
    except ValueError as error:
        warnings.warn(f"{error}. The kernel runs untuned.", RuntimeWarning, stacklevel=3)
