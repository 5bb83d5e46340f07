"""`tilewright demo`: the two-line indexer, from source to speed."""

import inspect
from functools import partial

import numpy as np
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table

from tilewright.cli import machine, units
from tilewright.cli.cases import decode
from tilewright.cli.measure import OURS
from tilewright.cli.timing import interleave, time_calls
from tilewright.cli.workloads import indexer


def run_demo() -> None:
    console = Console(highlight=False)
    console.print("[bold]DeepSeek's Lightning Indexer, as it stands in the paper[/]\n")
    source = inspect.getsource(indexer.indexer)
    console.print(Syntax(source, "python", theme="ansi_dark", word_wrap=True))

    description = machine.describe()
    with console.status("compiling and running"):
        workload = decode()
        run = partial(workload.kernel, *workload.arguments)
        first_call, _ = time_calls(run)
        peak = machine.limit("bfloat16")
        timings = interleave({OURS: run, "peak": peak.run})
        ours = timings[OURS]
    # Afterwards, not in turns: the threads of NumPy's BLAS go on spinning long after a call.
    with console.status("checking against NumPy"):
        error = workload.check(OURS, ours.result)
        widened = [argument.astype(np.float32) for argument in workload.arguments]
        numpy = interleave({"NumPy": partial(indexer.in_numpy, *widened)})["NumPy"]
        workload.check("NumPy", numpy.result)

    (queries, heads, size), (keys, _), _ = (argument.shape for argument in workload.arguments)
    share = peak.share(timings["peak"], workload.work, ours)
    rows = {
        "Machine": description,
        "Input": f"{queries} query, {heads} heads of {size}, {keys:,} keys, bfloat16",
        "First call": f"{units.duration(first_call)}, to compile (or load from the cache) and run",
        "Check": f"the top {indexer.TOP} match NumPy's in float64 (score error {error:.0e})",
        "Time": f"[bold]{units.duration(ours.seconds)}[/]",
        "Share of peak": f"[bold]{share:.0%}[/] of {units.rate(peak.rate(timings['peak']), 'bfloat16')}",
        "Speed-up": f"[bold]{units.speedup(numpy.seconds / ours.seconds)}[/] over NumPy in float32, "
        f"which takes {units.duration(numpy.seconds)}",
    }
    table = Table.grid(padding=(0, 2))
    for row in rows.items():
        table.add_row(*row)
    console.print(table)
