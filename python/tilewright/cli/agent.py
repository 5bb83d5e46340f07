"""`tilewright agent` and `tilewright mcp`. What they need is imported only when one of them runs."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.errors import CommandError

_MODEL, _LIMITS = "With a model", "Limits; a resumed run keeps its own unless they are given"


def _limit(metavar: str, default: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, show_default=default, rich_help_panel=_LIMITS)


Attempts = Annotated[int | None, _limit("N", "5", "At each artefact.")]
RollBacks = Annotated[int | None, _limit("N", "2", "To an earlier stage.")]
Rewrites = Annotated[int | None, _limit("N", "3", "That the optimiser may try.")]
TuneSeconds = Annotated[float | None, _limit("S", "30", "How long to search for a schedule.")]
MaxSeconds = Annotated[float | None, _limit("S", "3600", "Of work, in the whole run.")]
MaxTokens = Annotated[int | None, _limit("N", "1000000", "Sent and received, in the whole run.")]


def agent(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the run keeps its state and its results.")],
    request: Annotated[
        str | None, typer.Argument(metavar="REQUEST", help="The operator, in plain words.")
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Use no model: capture this PyTorch function on example_inputs()."
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="X", help="With --reference. By default it follows the types.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in DIR.")] = False,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="An OpenAI-compatible endpoint. It is sent OPENAI_API_KEY, if that is set.",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name there.", rich_help_panel=_MODEL)
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="S", min=0.01, help="To wait for a reply.", rich_help_panel=_MODEL)
    ] = 600,
    reply_tokens: Annotated[
        int, typer.Option(metavar="N", min=1, help="The longest reply.", rich_help_panel=_MODEL)
    ] = 16_000,
    attempts: Attempts = None,
    roll_backs: RollBacks = None,
    rewrites: Rewrites = None,
    tune_seconds: TuneSeconds = None,
    max_seconds: MaxSeconds = None,
    max_tokens: MaxTokens = None,
) -> None:
    """Build a verified, tuned and exported operator, from plain words or from a PyTorch function."""
    if request is not None and reference is not None:
        raise CommandError("give a request or --reference, not both")
    if not (resume or reference or (request or "").strip()):
        raise CommandError("give a request in plain words, or --reference FILE.py:NAME, or --resume")
    if reference and (base_url or model):
        raise CommandError("--reference uses no model, so leave out --base-url and --model")
    if tolerance is not None and not reference:
        raise CommandError("--tolerance goes with --reference; in a request, say it in words")
    if (base_url or model or not (reference or resume)) and not (base_url and model):
        raise CommandError(
            "a request needs --base-url and --model: there is no default host. "
            "Without a model, use --reference FILE.py:NAME, or `tilewright mcp` from your assistant"
        )
    _require("pydantic", *["openai"] * bool(base_url), *["torch", "ruff"] * bool(reference))
    from tilewright.agent import command

    with command.reported(CommandError):
        limits = command.limits(
            attempts=attempts,
            roll_backs=roll_backs,
            rewrites=rewrites,
            tune_seconds=tune_seconds,
            max_seconds=max_seconds,
            max_tokens=max_tokens,
        )
        endpoint = None
        if base_url and model:
            from tilewright.agent.drivers.endpoint import Endpoint

            endpoint = Endpoint(base_url, model, timeout=timeout, reply_tokens=reply_tokens)
        command.run(out, command.wanted(request, reference, tolerance, limits), endpoint, resume=resume)


def mcp(
    attempts: Attempts = None,
    roll_backs: RollBacks = None,
    rewrites: Rewrites = None,
    tune_seconds: TuneSeconds = None,
    max_seconds: MaxSeconds = None,
) -> None:
    """Serve the agent's stages and gates over stdio, for your coding assistant to play the roles."""
    _require("pydantic", "mcp")
    from tilewright.agent import command
    from tilewright.agent.drivers.server import serve

    with command.reported(CommandError):
        serve(
            command.limits(
                attempts=attempts,
                roll_backs=roll_backs,
                rewrites=rewrites,
                tune_seconds=tune_seconds,
                max_seconds=max_seconds,
            )
        )


def _require(*modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        extras = "agent,torch" if "torch" in modules else "agent"
        raise CommandError(f"this needs {' and '.join(missing)}: `pip install 'tilewright[{extras}]'`")
