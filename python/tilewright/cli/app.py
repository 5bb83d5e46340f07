"""The commands and their options."""

import importlib.util
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright import _core
from tilewright.cli.agent import agent, mcp
from tilewright.cli.bench import run_bench
from tilewright.cli.demo import run_demo
from tilewright.cli.errors import CommandError, reported
from tilewright.cli.info import cache_contents, describe
from tilewright.cli.loading import load_function, load_kernel
from tilewright.cli.outputs import announce, claim
from tilewright.tools import chrome_trace, page
from tilewright.tools.emit import emit_call
from tilewright.tools.export import export_call
from tilewright.tools.output import absolute
from tilewright.tools.tune import tune_call
from tilewright.tools.verify import check

app = typer.Typer(
    help="A tile compiler for fused AI operators.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
cache = typer.Typer(help="Look after the cache of compiled kernels.", no_args_is_help=True)
app.add_typer(cache, name="cache")

Address = Annotated[
    str,
    typer.Argument(
        metavar="FILE.py:NAME", help="The kernel. The file's example_inputs() gives its arguments."
    ),
]
Page = Annotated[Path | None, typer.Option(metavar="PAGE", help="Also write a self-contained page here.")]
Threads = Annotated[
    int | None, typer.Option(metavar="N", help="By default OMP_NUM_THREADS, or every core that may be used.")
]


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
    _use(threads)
    run_bench(pattern, json_file=json, markdown_file=markdown, chart_file=chart)


@app.command()
def explain(address: Address, html: Page = None) -> None:
    """Show what was fused and why not more, with tile sizes, workspace and estimated work."""
    (page_file,) = claim((html, page.KIND))
    kernel, args, kwargs, _ = load_kernel(address)
    explanation = kernel.explain(*args, **kwargs)
    print(explanation)
    if page_file:
        explanation.write_html(page_file)
        print()
        announce(page_file)


@app.command()
def profile(
    address: Address,
    trace: Annotated[Path, typer.Option(metavar="FILE", help="The trace, for Perfetto.")] = Path(
        "trace.json"
    ),
    html: Page = None,
    threads: Threads = None,
) -> None:
    """Record every task of one call, and show where the time goes."""
    trace_file, page_file = claim((trace, chrome_trace.KIND), (html, page.KIND))
    assert trace_file
    kernel, args, kwargs, _ = load_kernel(address)
    _use(threads)
    recorded = kernel.profile(*args, **kwargs)
    recorded.write_trace(trace_file)  # before the summary, which measures the machine
    print(recorded, end="\n\n")
    announce(trace_file)
    if page_file:
        recorded.write_html(page_file)
        announce(page_file)


@app.command()
def verify(
    address: Address,
    reference: Annotated[str, typer.Option(metavar="REF.py:NAME", help="A NumPy or PyTorch function.")],
    seed: Annotated[int, typer.Option(metavar="N", help="Of the random inputs.")] = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="As a fraction of an output's size. By default it follows the types."),
    ] = None,
) -> None:
    """Compare a kernel with a reference on fresh inputs. The status is 0 if it passes, and otherwise 1."""
    kernel, args, kwargs, inputs = load_kernel(address)
    function = load_function(reference)
    verdict = check(kernel, function, args, kwargs, seed=seed, tolerance=tolerance, inputs=inputs)
    print(verdict)
    raise typer.Exit(0 if verdict else 1)


@app.command()
def tune(
    address: Address,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to search.")] = 30,
    threads: Threads = None,
) -> None:
    """Search for a faster schedule, and record it for later processes."""
    kernel, args, kwargs, _ = load_kernel(address)
    _use(threads)
    print(tune_call(kernel, args, kwargs, seconds))


@app.command()
def export(
    address: Address,
    directory: Annotated[Path | None, typer.Argument(metavar="DIRECTORY", help="Where to write.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="The same, as an option.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="T", help="cuda, or an instruction set. The latter may be repeated."),
    ] = None,
) -> None:
    """Write a CMake project that runs the kernel from C, without Python or a compiler at run time."""
    places = [absolute(place) for place in (directory, out) if place]
    if len(places) != 1:
        raise CommandError("give one directory to export to, after the kernel or with --out")
    kernel, args, kwargs, _ = load_kernel(address, on_any_device="cuda" in (target or ()))
    print(f"Wrote {export_call(kernel, places[0], args, kwargs, target or ())}")


@app.command()
def emit(
    address: Address,
    target: Annotated[str, typer.Option(metavar="T", help="cuda, ascend-a2 or ascend-a3.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
) -> None:
    """Write the kernel as a self-contained TileLang module for an accelerator."""
    file = out and absolute(out)
    with redirect_stdout(sys.stderr):  # what the user's file prints is no part of the module
        kernel, args, kwargs, _ = load_kernel(address, on_any_device=True)
        source = emit_call(kernel, target, args, kwargs, file)
    if file:
        announce(file)
    else:
        print(source, end="")


@app.command()
def generate(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A checkpoint's directory or name on the Hub, or a GGUF file."),
    ],
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="What to continue.")],
    max_new_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="Stop after this many.")] = 128,
    chat: Annotated[
        bool, typer.Option("--chat", help="Put the prompt in the model's chat template.")
    ] = False,
    temperature: Annotated[float, typer.Option(metavar="X", min=0, help="0 takes the likeliest token.")] = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the sampling.")] = 0,
    quantize: Annotated[
        str | None, typer.Option(metavar="int8|int4", help="Quantise the weights while they are loaded.")
    ] = None,
    save_kernels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the compiled kernels here, for TILEWRIGHT_KERNELS."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Stream text from a causal language model, and report TTFT and TPOT."""
    if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
        raise CommandError("generate needs PyTorch and transformers: `pip install 'tilewright[torch]'`")
    from tilewright.cli.generate import run_generate

    _use(threads)
    if save_kernels:
        os.environ["TILEWRIGHT_SAVE_KERNELS"] = str(absolute(save_kernels))
    run_generate(
        model, prompt, tokens=max_new_tokens, chat=chat, temperature=temperature, seed=seed, quantize=quantize
    )


app.command()(agent)
app.command()(mcp)


@app.command()
def info() -> None:
    """Show the CPU, target, compiler, threads and cache."""
    print(*describe(), sep="\n")


@cache.command()
def clear() -> None:
    """Remove the compiled kernels. Tuning records stay."""
    location, contents = _core.cache_location(), cache_contents()
    with suppress(FileNotFoundError):
        os.listdir(location)  # the core takes what it cannot list for empty
    _core.clear_cache()
    if _core.cache_usage()[0]:
        raise CommandError(f"some of {location} could not be removed ({cache_contents()})")
    print(f"Cleared {location} ({contents})")


def _use(threads: int | None) -> None:
    try:
        if threads is not None:
            tw.set_num_threads(threads)
    except TypeError:  # too long for C++ to be asked
        raise CommandError(f"--threads {threads} is out of range") from None


def main() -> None:
    with reported():
        app(prog_name="tilewright")
