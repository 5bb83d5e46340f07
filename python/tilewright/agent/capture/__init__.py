"""A PyTorch function, written out as a kernel that a person can read and edit.

The function runs on fake tensors (`recorder`), with symbols for its dynamic sizes and its numbers (`symbols`,
`parameters`) and for its loops' variables (`loops`). The rules of `torch.aten` turn that `trace` into a
graph (`transcriber`), which becomes statements (`printer`) that are nested and named (`tidy`).
"""

import ast
import hashlib
import inspect
import keyword
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node

from tilewright import CompileError, modules
from tilewright.agent.capture.built_ins import BuiltIns, plain
from tilewright.agent.capture.errors import Again, CaptureError, Refusal, call, is_users, place
from tilewright.agent.capture.loops import Loops, Sites
from tilewright.agent.capture.parameters import Dynamic, Parameters
from tilewright.agent.capture.printer import RESERVED, Printer, module
from tilewright.agent.capture.recorder import Calls, Recorder
from tilewright.agent.capture.symbols import Asker, Symbols
from tilewright.agent.capture.tidy import tidy
from tilewright.agent.capture.trace import Trace
from tilewright.agent.capture.transcriber import Transcriber
from tilewright.torch.aten.tensors import Unsupported

__all__ = ["CaptureError", "transcribe"]


def transcribe(
    function: Callable[..., Any],
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    dynamic: Dynamic | None = None,
) -> str:
    """The source of a module with a kernel `name` that does what `function` does with such arguments.

    Args:
        dynamic: the names of the dynamic sizes, by parameter and axis, as in {"x": {0: "tokens"}}. Axes that
            `torch._dynamo.mark_dynamic` has marked are dynamic too; those of one size share a name.

    Raises:
        CaptureError: if the language cannot say it.
    """
    if not name.isidentifier() or keyword.iskeyword(name):
        raise CaptureError(f"a kernel cannot be named {name!r}")
    parameters = Parameters(function, args, kwargs, dynamic or {})
    sites: Sites = {}
    built_ins = BuiltIns(getattr(_own(function), "__globals__", {}))
    while True:  # each round gives something up, of which there is only so much
        try:
            source = _write(function, name, parameters, *_trace(function, parameters, sites, built_ins))
            _check(source, name, parameters)
            return source
        except Again:
            continue
        except Refusal as refusal:
            raise CaptureError(str(refusal)) from None
        except CaptureError:
            if not parameters.live:
                raise
            parameters.live.clear()


def _own(function: Any) -> Any:
    return inspect.unwrap(function.forward if isinstance(function, torch.nn.Module) else function)


def _trace(
    function: Callable[..., Any], parameters: Parameters, sites: Sites, built_ins: BuiltIns
) -> tuple[Trace, object]:
    symbols = Symbols()
    trace, mode = Trace(symbols), FakeTensorMode(shape_env=symbols)
    with torch.compiler.set_stance("force_eager"), torch.inference_mode(), enable_python_dispatcher(), mode:
        with symbols.asked_by(Asker.SHAPE_RULE):
            arguments = parameters.stand_ins(symbols)
        symbols.suspects.clear()
        for name in parameters.tensors:
            trace.add_parameter(name, arguments.arguments[name])
        try:
            with (
                built_ins.replaced(Loops(trace, mode, sites).range),
                Recorder(trace),
                Calls(trace, built_ins),
            ):
                return trace, call(function, arguments)
        except Exception as error:
            if trace.iteration:
                trace.iteration.give_up(f"an iteration fails on a symbol with {type(error).__name__}")
            frames = [entry for entry in traceback.walk_tb(error.__traceback__) if is_users(entry[0])]
            where = place(*frames[-1]) if frames else ""
            raise CaptureError(
                f"the function cannot be traced: {type(error).__name__}: {error}{where}"
            ) from error


def _results(trace: Trace, returned: Any) -> list[Node]:
    items = returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
    for item in items:
        if not isinstance(item, torch.Tensor):
            raise Refusal(
                "a kernel returns a tensor, a flat tuple of them or nothing, "
                f"but a result is of type {type(plain(item)).__name__}"
            )
    if not items and not any(base.op == "placeholder" for base in trace.writes):
        raise Refusal("the function returns no tensor, and writes to no argument")
    with trace.symbols.asked_by(Asker.USER, "`return`"):
        return list(map(trace.node, items))


def _write(
    function: Callable[..., Any], name: str, parameters: Parameters, trace: Trace, returned: object
) -> str:
    results, is_tuple = _results(trace, returned), isinstance(returned, tuple | list)
    example = parameters.example.arguments
    transcriber, printer = Transcriber(trace), Printer(example)
    try:
        statements = printer.statements(transcriber.transcribe(results), is_tuple)
    except Unsupported as reason:
        raise CaptureError(f"the function cannot be captured: {reason}") from None
    checks = ast.parse("\n".join(f"assert {test}, {message!r}" for test, message in parameters.checks())).body
    stems = {variable: node.name for node, variable in printer.variables.items()}
    given = {variable for node, variable in printer.variables.items() if node in transcriber.given}
    body = tidy(checks + statements, example, stems, given)
    calls = [node.func for node in ast.walk(ast.Module(body, [])) if isinstance(node, ast.Call)]
    needed = {"tw", "math", "Tensor", "Annotated", *(call.id for call in calls if isinstance(call, ast.Name))}
    if hidden := RESERVED & needed & {name, *example}:
        raise Refusal(f"the kernel needs the name {min(hidden)} for itself: rename that in the function")
    returns = f"tuple[{', '.join(['Tensor'] * len(results))}]" if is_tuple else "Tensor"
    declarations, dynamic = parameters.declarations(transcriber.shapes), transcriber.dimensions.values()
    doc = inspect.cleandoc(_own(function).__doc__ or "") if inspect.isroutine(_own(function)) else None
    return module(name, list(declarations), returns if results else "None", list(dynamic), doc, body)


def _check(source: str, name: str, parameters: Parameters) -> None:
    """The language has rules and limits of its own."""
    file = f"<kernel {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    try:
        kernel = getattr(modules.from_source(source, "kernel", file), name)
        with torch.no_grad():
            kernel._trace(*parameters.example.args, **parameters.example.kwargs)
    except (CompileError, TypeError, ValueError) as error:
        raise CaptureError(f"the language refuses what was captured: {error}") from None
