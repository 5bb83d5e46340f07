"""`tilewright demo`: the indexer and sparse attention in four lines, from source to speed."""

import inspect
from functools import partial

import numpy as np
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table

from tilewright.bench.cases import KEYS
from tilewright.bench.measure import OURS
from tilewright.bench.workloads import dsa, paged
from tilewright.tools import allocator, machine, units
from tilewright.tools.timing import interleave, time_calls


def run_demo() -> None:
    console = Console(highlight=False)
    console.print("[bold]DeepSeek's Lightning Indexer and sparse attention, as they stand in the paper[/]\n")
    source = inspect.getsource(dsa.dsa)
    console.print(Syntax(source, "python", theme="ansi_dark", word_wrap=True))

    description = machine.describe()
    with console.status("compiling and running"):
        workload = dsa.workload(KEYS)
        run = partial(workload.kernel, *workload.arguments)
        first_call, _ = time_calls(run)
        peak = machine.limit("bfloat16")
        timings = interleave({OURS: run, "peak": peak.run})
        ours = timings[OURS]
    allocator.reuse_freed_memory()
    # Afterwards, not in turns: the threads of NumPy's BLAS go on spinning long after a call.
    with console.status("checking against NumPy"):
        error = workload.check(OURS, ours.result)
        widened = [argument.astype(np.float32) for argument in workload.arguments]
        numpy = interleave({"NumPy": partial(dsa.in_numpy, *widened)})["NumPy"]
        workload.check("NumPy", numpy.result, peer=True)

    share = peak.share(timings["peak"], workload.work["bfloat16"], ours)
    rows = {
        "Machine": description,
        "Input": f"1 query, {KEYS:,} keys, bfloat16: "
        f"{paged.INDEX_HEADS} heads of {paged.INDEX_SIZE} to index, "
        f"{paged.HEADS} of {paged.ROW} to attend",
        "First call": f"{units.duration(first_call)}, to compile (or load from the cache) and run",
        "Check": f"the keys and the output match NumPy's in float64 (error {error:.0e})",
        "Time": f"[bold]{units.duration(ours.seconds)}[/]",
        "Share of peak": f"[bold]{share:.0%}[/] of {units.rate(peak.rate(timings['peak']), 'bfloat16')}",
        "Speed-up": f"[bold]{units.speedup(numpy.seconds / ours.seconds)}[/] over NumPy in float32, "
        f"which takes {units.duration(numpy.seconds)}",
    }
    table = Table.grid(padding=(0, 2))
    for row in rows.items():
        table.add_row(*row)
    console.print(table)
