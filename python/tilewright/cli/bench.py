"""`tilewright bench`: runs the cases and reports."""

from pathlib import Path

from rich.console import Console

from tilewright.bench import chart, measure, peers
from tilewright.bench.cases import Method, select
from tilewright.bench.errors import BenchError
from tilewright.bench.report import JSON, MARKDOWN, Report
from tilewright.cli.outputs import claim
from tilewright.tools import allocator, machine, output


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
    takes_fresh_pages = torch is not None and not allocator.reuse_freed_memory()

    with console.status("measuring the machine"):
        version, limits = torch.__version__ if torch else None, measure.machine_limits()
    report = Report(description, version, limits, peers_take_fresh_pages=takes_fresh_pages)
    console.print(report.describe_limits(), soft_wrap=True)

    try:
        for number, case in enumerate(cases, 1):
            with console.status(f"{number}/{len(cases)} {case.name}: {case.description}"):
                report.results[case] = measure.result_of(case, torch)
    except BenchError as error:
        raise BenchError(f"{case.name}: {error}") from error
    finally:  # what was measured before a failure or an interruption is still worth having
        if report.results:
            console.print(report.table())
            if json_file:
                output.write(json_file, JSON, [report.json().removesuffix("\n}\n")])
            if markdown_file:
                output.write(markdown_file, MARKDOWN, [report.markdown()])
            if chart_file:
                chart.draw(report, chart_file)
