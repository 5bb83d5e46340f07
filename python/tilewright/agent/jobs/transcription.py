"""Without a model: every artefact, read off the user's PyTorch function."""

import ast
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright import _core, modules
from tilewright.agent.artefacts import Architecture, Step
from tilewright.agent.capture import CaptureError, transcribe
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import evaluate, normalised
from tilewright.agent.jobs.loading import Function, load
from tilewright.agent.screen import LANGUAGE, METHODS
from tilewright.agent.specification import Specification
from tilewright.agent.state import State, Transcript
from tilewright.agent.workspace import NAMES
from tilewright.tools.arrays import is_torch
from tilewright.tools.verify import precision
from tilewright.tools.verify.call import Call, unpack
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.reference import Rejected, adapt


def transcript(state: State) -> Transcript:
    assert state.given
    path, name = Path(state.given.path), state.given.name
    reference = _text(path)
    sys.path.insert(0, str(path.parent))
    loaded = set(sys.modules)
    scope = vars(modules.from_file(path))
    function, inputs = scope.get(name), scope.get("example_inputs")
    if not callable(function) or isinstance(function, type | _core.Kernel):
        raise Refused(f"{path.name} has no PyTorch function named {name!r}")
    if not callable(inputs):
        raise Refused(f"{path.name} needs a function example_inputs() that returns the arguments of {name}")
    args, kwargs = unpack(inputs())
    if any(is_torch(x) and x.requires_grad for x in (*args, *kwargs.values())):
        raise Refused(
            "kernels have no gradients, so example_inputs() must .detach() a tensor that requires grad"
        )
    declared = inspect.signature(inputs).parameters.values()
    defaults = {each.name: each.default for each in declared if type(each.default) is int}
    dynamic = _axes_that_follow(function, inputs, defaults)
    # A trace cannot tell an axis of 1 from one that is broadcast, so `batch=1` is captured as 2.
    words = {word for axes in dynamic.values() for word in axes.values()}
    if larger := {size: 2 for size, value in defaults.items() if value == 1 and size in words}:
        args, kwargs = unpack(inputs(**larger))
    try:
        source = transcribe(function, name, args, kwargs, dynamic=dynamic or None)
    except CaptureError as error:
        raise Refused(f"{name} cannot be captured: {error}") from None

    kernel = load(source, "kernel.py")[name]
    example = Example(kernel, Call.of(kernel, *unpack(inputs())))
    return Transcript(
        specification=_specification(state, example, function),
        architecture=_architecture(source, example),
        reference=reference,
        siblings=dict(_siblings(path, sys.modules.keys() - loaded)),
        kernel=source,
        inputs=defaults,
    )


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text") from None


def _siblings(path: Path, names: set[str]) -> Iterator[tuple[str, str]]:
    """They are part of the reference, so they are frozen and delivered with it."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    for name in sorted(names):
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        package = path.parent / name.partition(".")[0]
        is_ours = file == package.with_suffix(".py") or file.is_relative_to(package)
        if is_ours and file != path and not any(map(file.is_relative_to, installed)):
            relative = file.relative_to(path.parent)
            if relative.parts[0] in NAMES or file.suffix != ".py":
                raise Refused(f"{path.name} imports {relative}, which cannot be copied into the workspace")
            yield str(relative), _text(file)


def _axes_that_follow(
    function: Function, inputs: Function, sizes: dict[str, int]
) -> dict[str, dict[int, str]]:
    """As for `verify`, a parameter of example_inputs() names a dynamic size. Its axes change when it does."""

    def shapes(**changed: int) -> dict[str, tuple[int, ...]]:
        args, kwargs = unpack(inputs(**changed))
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        return {name: tuple(x.shape) for name, x in given.items() if is_torch(x)}

    dynamic: dict[str, dict[int, str]] = {}
    before = shapes()
    for size in sorted(sizes.keys() - {"seed"}):
        value = sizes[size]
        for other in (2 * value, value // 2):  # which keep more conditions than value + 1 does
            with suppress(Exception):
                for name, shape in shapes(**{size: other}).items():
                    for axis, (old, new) in enumerate(zip(before[name], shape, strict=True)):
                        if old != new:
                            word = size if (old, new) == (value, other) else f"{name}_{axis}"
                            dynamic.setdefault(name, {})[axis] = word
                break
    return dynamic


def _specification(state: State, example: Example, function: Function) -> Specification:
    assert state.given
    name, values = state.given.name, example.call.values
    inputs: list[dict[str, Any]] = []
    for parameter in example.kernel._tracer.parameters:
        value = values.get(parameter.name, parameter.default)
        fields: dict[str, Any]
        if parameter.name in example.axes:
            shape = [dim or size for dim, size in zip(example.axes[parameter.name], value.shape, strict=True)]
            written = parameter.name in example.prepared.written
            fields = {
                "kind": "tensor",
                "dtype": value.dtype.name,
                "shape": shape,
                "domain": None,
                "written": written,
            }
        elif parameter.kind in ("Int", "Float") and value is not None:
            fields = {"kind": parameter.kind.lower(), "low": value, "high": value}
        else:
            fields = {"kind": "constant", "value": repr(value)[:200]}
        inputs.append({"name": parameter.name, **fields})
    formulas = zip(example.prepared.program.result_formulas(), example.prepared.results, strict=True)
    outputs = [
        {
            "name": f"result_{i}",
            "dtype": dtype.name,
            "shape": [_axis(example, *x) for x in zip(axes, shape, strict=True)],
        }
        for i, ((dtype, axes), (_, shape)) in enumerate(formulas)
    ]
    try:
        reference, types = adapt(function, example.call, example_is_torch=True)
    except Rejected as error:
        raise Refused(f"the reference {error}") from None
    tolerance = precision.TOLERANCES[precision.working_type(example, reference.wide, types)]
    return Specification.model_validate(
        {
            "name": name,
            "summary": f"What {name} in {Path(state.given.path).name} computes.",
            "sizes": {
                dim: {"value": size, "dynamic": True, "minimum": 0} for dim, size in example.sizes.items()
            },
            "inputs": inputs,
            "outputs": outputs,
            "tolerance": state.given.tolerance or tolerance,
        }
    )


def _axis(example: Example, formula: str, size: int) -> str | int:
    """In terms of the dynamic sizes; or the example's, where it depends on more than those."""

    def word(match: re.Match[str]) -> str:
        name, axis = match[1], int(match[2])
        return example.axes[name][axis] or str(example.call.values[name].shape[axis])

    with suppress(ValueError):
        expression = normalised(re.sub(r"given\['(\w+)'\]\.shape\[(\d)\]", word, formula))
        if evaluate(expression, example.sizes) == size:
            return expression
    return size


def _architecture(source: str, example: Example) -> Architecture:
    prepared = example.prepared
    works = prepared.estimate(prepared.plan()).stages
    used = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
    wide = any(x.dtype == "float64" for x in example.call.tensors.values())
    step = Step(
        computes="The captured graph, in the order and the types that PyTorch computes it in.",
        operations=sorted(used & (LANGUAGE | METHODS)),
        precision="float64" if wide else "float32",
    )
    return Architecture(
        steps=[step],
        flops=round(sum(work.arithmetic + sum(work.products.values()) for work in works)),
        bytes=round(sum(work.bytes for work in works)),
        notes="The FLOPs and bytes are the compiler's estimate for the example.",
    )
