"""`kernel.tune`: times the schedules that the cost model thinks worth it, and records the fastest."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tilewright import _core, files
from tilewright.language.records import Entry, Record
from tilewright.tools import units
from tilewright.tools.copies import Copies
from tilewright.tools.tune.search import Search


@dataclass(frozen=True)
class Tuned:
    """The seconds of a call before and after, how many other schedules were tried, and the record's path."""

    default_seconds: float
    tuned_seconds: float
    candidates: int
    rejected: int  # of those, how many gave other results
    record: Path

    def __str__(self) -> str:
        tried = units.count(self.candidates, "candidate")
        if self.rejected:
            tried += (
                f", {self.rejected} of them not timed, since their results differed by more than rounding"
            )
        default, tuned = units.duration(self.default_seconds), "the default; nothing was measurably faster"
        if not self.candidates:
            tuned = "the default; there was nothing else to try, or no time to try it"
        if self.tuned_seconds < self.default_seconds:
            gain = units.speedup(self.default_seconds / self.tuned_seconds)
            tuned = f"{units.duration(self.tuned_seconds)}, {gain}"
        return f"Default  {default}\nTuned    {tuned}\nTried    {tried}\nRecord   {self.record}"


def tune(kernel: _core.Kernel, /, *args: Any, **kwargs: Any) -> Tuned:
    """`seconds=30` is how long to search, unless the kernel has a parameter of that name."""
    is_taken = any(parameter.name == "seconds" for parameter in kernel._tracer.parameters)
    seconds = 30 if is_taken else kwargs.pop("seconds", 30)
    return tune_call(kernel, args, kwargs, seconds)


def tune_call(kernel: _core.Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], seconds: float) -> Tuned:
    if not isinstance(seconds, numbers.Real) or not 0 < seconds < math.inf:
        raise ValueError(f"tune: seconds must be a positive number, not {seconds!r}")
    copies = Copies(kernel, args, kwargs)
    if copies.prepared.program.checked:
        raise ValueError("tune: with TILEWRIGHT_CHECK=1 a kernel runs in the interpreter; unset it to tune")
    sizes = copies.prepared.sizes | copies.prepared.integers
    # Whatever would lose the result is refused before the work.
    record = Record(kernel._tracer.name, copies.prepared.program)
    earlier = [entry.settings for entry in record.read() if entry.settings and entry.serves(sizes)]
    record.path.parent.mkdir(parents=True, exist_ok=True)
    files.check_replaceable(record.path)

    console = Console(stderr=True)
    columns = TextColumn("Tuning {task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    status = TextColumn("{task.fields[status]}")
    # It is drawn only between measurements, which a thread of its own would disturb.
    with Progress(
        *columns,
        status,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as progress:
        bar = progress.add_task(kernel._tracer.name, total=seconds, status="")
        progress.refresh()
        search = Search(copies, seconds)
        for elapsed in search.run(earlier):
            best = f"{units.count(search.tried, 'candidate')}, {units.speedup(1 / search.ratio)}"
            progress.update(bar, completed=elapsed, status=best, refresh=True)
        default, tuned, settings = search.confirm()
    record.add(Entry(sizes, _core.get_num_threads(), default, tuned, settings))
    return Tuned(default, tuned, search.tried, search.rejected, record.path)
