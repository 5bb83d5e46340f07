"""The commands and their options."""

from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright.cli.bench import run_bench
from tilewright.cli.demo import run_demo
from tilewright.cli.errors import reported

app = typer.Typer(
    help="A tile compiler for fused AI operators.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def demo() -> None:
    """Compile DeepSeek's indexer and sparse attention, run them over 128K keys and check against NumPy."""
    run_demo()


@app.command()
def bench(
    pattern: Annotated[
        str, typer.Argument(help="Run only the cases whose names contain this; * and ? are wildcards.")
    ] = "",
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results here.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table here.")] = None,
    chart: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also draw a chart: .svg, .png or .pdf. Needs matplotlib."),
    ] = None,
    threads: Annotated[int, typer.Option(help="Threads, for Tilewright and PyTorch alike.")] = 2,
) -> None:
    """Measure this machine's limits, and time each case against PyTorch eager and torch.compile."""
    tw.set_num_threads(threads)
    run_bench(pattern, json_file=json, markdown_file=markdown, chart_file=chart)


def main() -> None:
    with reported():
        app(prog_name="tilewright")
