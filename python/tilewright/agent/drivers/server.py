"""`tilewright mcp`: the user's own assistant plays the roles. The server keeps nothing between calls."""

import itertools
import json
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio.from_thread
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

import tilewright as tw
from tilewright.agent import prompts, report, workspace
from tilewright.agent.errors import AgentError
from tilewright.agent.orchestrator import Run, running
from tilewright.agent.state import LONGEST_REQUEST, Entry, Limits, Stage, State
from tilewright.agent.workspace import Workspace

_INSTRUCTIONS = """\
Builds a fused CPU operator from a request in plain words, and leaves a verified and tuned Tilewright kernel,
its reference, tests, a C library and a report in a directory. You play the roles in turn: planner,
mathematician, architect, designer, coder or debugger, integrator and optimiser. Call `start`, and then
`submit` until the run is complete: each reply has the gate's finding and your next task. Read
`language_guide` once, before stage 3. The server runs every check and writes every file, so do not write in
the directory. A gate may take a minute or two; if a call times out, `next_task` gives the outcome."""

Directory = Annotated[str, Field(min_length=1, description="The run's directory, best as an absolute path.")]

# A gate may be timing something; and a call that follows a time-out must wait for the gate, not fail.
_ONE_AT_A_TIME = threading.Lock()


def serve(limits: Limits) -> None:
    server: MCPServer[None] = MCPServer(
        "tilewright", instructions=_INSTRUCTIONS, version=version("tilewright"), log_level="WARNING"
    )
    tool = server.tool(structured_output=False)

    @tool
    def start(
        request: Annotated[
            str,
            Field(
                pattern=r"\S", max_length=LONGEST_REQUEST, description="The operator, in the user's words."
            ),
        ],
        directory: Directory,
        context: Context,
    ) -> str:
        """Begin a run in a new directory. Returns the first task, with its artefact's schema."""
        state = State(request=request, authors=["the client of `tilewright mcp`"], limits=limits)
        return _turn(workspace.create(_path(directory), state), context, lambda run: None)

    @tool
    def submit(
        directory: Directory,
        artefact: Annotated[
            dict[str, Any], Field(description="An object that fits the present task's schema.")
        ],
        context: Context,
    ) -> str:
        """Hand in the present task's artefact. Returns what its gate found, and the next task."""

        def hand_in(run: Run) -> None:
            events = len(run.state.journal)
            if not run.advance():
                raise AgentError("the run is complete, and takes no more artefacts")
            if len(run.state.journal) != events:
                raise AgentError("an earlier artefact was still at its gate, so call next_task first")
            run.submit(json.dumps(artefact))

        return _turn(workspace.reopen(_path(directory)), context, hand_in)

    @tool
    def next_task(directory: Directory, context: Context) -> str:
        """Say where a run stands, and give the present task again. It also resumes an interrupted run."""
        return _turn(workspace.reopen(_path(directory)), context, lambda run: None)

    @tool
    def roll_back(
        directory: Directory,
        stage: Literal["plan", "architecture", "design"],
        reason: Annotated[str, Field(max_length=2000)],
        context: Context,
    ) -> str:
        """Go back to an earlier stage, and drop what followed. The plan is final once a reference passes."""

        def go_back(run: Run) -> None:
            run.advance()
            run.roll_back(Stage(stage), reason)

        return _turn(workspace.reopen(_path(directory)), context, go_back)

    @tool
    def language_guide() -> str:
        """The whole of the Tilewright language: what a kernel can say, and what it means."""
        return prompts.guide()

    server.run()


def _path(directory: str) -> Path:
    return Path(directory).expanduser().absolute()


def _for_a_model(opened: Workspace) -> Workspace:
    """The gates trust the reference of any other, and its report says that no model took part."""
    if opened.state.given:
        raise AgentError(
            f"the run in {opened.root} was started with --reference, and takes no model's artefacts: "
            "`tilewright agent --resume` goes on with it"
        )
    return opened


def _turn(opening: AbstractContextManager[Workspace], context: Context, act: Callable[[Run], None]) -> str:
    events: list[str] = []
    steps = itertools.count(1)

    def tell(entry: Entry) -> None:
        events.append(f"## {report.headline(entry)}\n\n{report.fenced(entry.finding)}")
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            anyio.from_thread.run(context.report_progress, next(steps), None, report.headline(entry))

    try:
        with _ONE_AT_A_TIME, opening as opened, running(_for_a_model(opened), tell) as run:
            act(run)
            following = _task(run.state) if run.advance() else _outcome(run)
    except (AgentError, tw.CompileError, OSError, ValueError) as error:
        raise ToolError("\n\n".join([*events, str(error)])) from None
    return "\n\n".join([*events, following])


def _task(state: State) -> str:
    guide = " If you have not read `language_guide`, do that first." * (state.stage in prompts.NEEDS_GUIDE)
    return (
        f"{prompts.task(state)}\n\n## Your reply\n\n"
        f"Call `submit` with an artefact that fits this schema.{guide}\n{prompts.schema(state)}"
    )


def _outcome(run: Run) -> str:
    return (
        f"# The run is complete\n\n{run.state.spec.name} is {report.outcome(run.state)}. "
        f"{report.speed(run.state)} Ask the user to read report.md and reference.py in {run.workspace.root}: "
        "no gate can tell whether the reference is what they meant."
    )
