"""`tilewright bench`: runs the cases and reports."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import assert_never

from rich import box
from rich.console import Console
from rich.table import Table

import tilewright as tw
from tilewright import _core
from tilewright.cli import machine, measure, units
from tilewright.cli.cases import Case, Method, select
from tilewright.cli.errors import CommandError
from tilewright.cli.measure import COMPILED, EAGER, OURS, Result
from tilewright.cli.timing import interleave


def run_bench(pattern: str, json_file: Path | None) -> None:
    cases = select(pattern)
    if json_file:
        json_file.open("a").close()  # a bad path should fail now, not after minutes of work
    console = Console(highlight=False, markup=False)
    description = machine.describe()
    console.print(description, soft_wrap=True)

    torch = measure.load_torch()
    if not torch:
        console.print(
            "PyTorch is not installed, so Tilewright runs alone (`pip install torch` to compare).",
            soft_wrap=True,
        )
        cases = [case for case in cases if case.method != Method.SPEED_ON_PYTORCH]

    with console.status("measuring the machine"):
        limits = _measure_limits()
    console.print(
        "Limits: " + ", ".join(f"{name} {units.rate(rate, name)}" for name, rate in limits.items()),
        soft_wrap=True,
    )

    results: dict[Case, Result] = {}
    try:
        for number, case in enumerate(cases, 1):
            with console.status(f"{number}/{len(cases)} {case.name}: {case.description}"):
                results[case] = _measure(case, torch)
    except CommandError as error:
        raise CommandError(f"{case.name}: {error}") from error
    finally:  # what was measured before a failure or an interruption is still worth having
        if results:
            console.print(_table(results, with_peers=torch is not None))
        if json_file:
            report = {
                "machine": description,
                "target": _core.target_name(),
                "threads": tw.get_num_threads(),
                "versions": {"tilewright": version("tilewright"), "torch": torch and torch.__version__},
                "limits_per_second": limits,
                "cases": [
                    {"name": case.name, "description": case.description, **asdict(result)}
                    for case, result in results.items()
                ],
            }
            json_file.write_text(json.dumps(report, indent=2) + "\n")


def _measure_limits() -> dict[machine.Resource, float]:
    limits = {resource: machine.limit(resource) for resource in machine.RESOURCES}
    timings = interleave({resource: limit.run for resource, limit in limits.items()})
    return {resource: limit.rate(timings[resource]) for resource, limit in limits.items()}


def _measure(case: Case, torch: ModuleType | None) -> Result:
    baselines = {case.baseline[0]: case.baseline[1]()} if case.baseline else {}
    match case.method:
        case Method.SPEED | Method.SPEED_ON_PYTORCH:
            return measure.speed(case.workload(), torch, baselines)
        case Method.SPEED_ON_NUMPY:
            return measure.speed(case.workload(), torch, baselines, numpy_arguments=True)
        case Method.COLD_START | Method.WARM_START:
            return measure.first_call(case.name, torch, warm=case.method == Method.WARM_START)
        case Method.MEMORY:
            return measure.peak_memory(case.name)
    assert_never(case.method)


def _table(results: dict[Case, Result], *, with_peers: bool) -> Table:
    peers = (EAGER, COMPILED) if with_peers else ()
    with_baselines = any(result.baselines for result in results.values())
    caption = "Every result was checked against float64."
    table = Table(
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        pad_edge=False,
        show_edge=False,
        caption=caption + (" In brackets: our speed-up." if peers or with_baselines else ""),
        caption_justify="left",
    )
    table.add_column("Case", no_wrap=True)
    for heading in (OURS, "Of limit", *peers, *["Baseline"] * with_baselines):
        table.add_column(heading, justify="right")
    for case, result in results.items():
        table.add_row(
            case.name,
            units.duration(result.seconds),
            _use_of_machine(result),
            *(_comparison(result.peers.get(name)) for name in peers),
            *(f"{name}: {_comparison(other)}" for name, other in result.baselines.items()),
        )
    return table


def _use_of_machine(result: Result) -> str:
    if result.extra_bytes is not None:
        return f"+{result.extra_bytes / 1e6:.1f} MB"
    return f"{result.share_of_limit:.0%} {result.resource}" if result.resource else ""


def _comparison(peer: measure.Peer | None) -> str:
    return f"{units.duration(peer.seconds)} ({units.speedup(peer.speedup)})" if peer else ""
