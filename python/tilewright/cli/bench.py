"""`tilewright bench`: runs the cases and reports."""

from pathlib import Path
from types import ModuleType
from typing import assert_never

from rich.console import Console

from tilewright.cli import chart, measure, peers
from tilewright.cli.cases import Case, Method, select
from tilewright.cli.errors import CommandError
from tilewright.cli.measure import Result
from tilewright.cli.outputs import claim
from tilewright.cli.report import JSON, MARKDOWN, Report
from tilewright.tools import machine, output
from tilewright.tools.timing import interleave


def run_bench(
    pattern: str, *, json_file: Path | None, markdown_file: Path | None, chart_file: Path | None
) -> None:
    cases = select(pattern)
    chart_kind = chart.kind(chart_file) if chart_file else chart.SVG
    json_file, markdown_file, chart_file = claim(
        (json_file, JSON), (markdown_file, MARKDOWN), (chart_file, chart_kind)
    )
    console = Console(highlight=False, markup=False)
    description = machine.describe()
    console.print(description, soft_wrap=True)

    torch = peers.load_torch()
    if not torch:
        console.print(
            "PyTorch is not installed, so Tilewright runs alone (`pip install torch` to compare).",
            soft_wrap=True,
        )
        cases = [case for case in cases if case.method != Method.SPEED_ON_PYTORCH]

    with console.status("measuring the machine"):
        report = Report(description, torch.__version__ if torch else None, _measure_limits())
    console.print(report.describe_limits(), soft_wrap=True)

    try:
        for number, case in enumerate(cases, 1):
            with console.status(f"{number}/{len(cases)} {case.name}: {case.description}"):
                report.results[case] = _measure(case, torch)
    except CommandError as error:
        raise CommandError(f"{case.name}: {error}") from error
    finally:  # what was measured before a failure or an interruption is still worth having
        if report.results:
            console.print(report.table())
            if json_file:
                output.write(json_file, JSON, [report.json().removesuffix("\n}\n")])
            if markdown_file:
                output.write(markdown_file, MARKDOWN, [report.markdown()])
            if chart_file:
                chart.draw(report, chart_file)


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
