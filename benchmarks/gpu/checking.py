"""Replays the calls that were recorded for a case, and compares with their references."""

import functools
import gzip
import io
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .comparing import first_difference, selection_error, spoil


@functools.cache
def load_library(folder: Path) -> Callable[..., Any]:
    """Through the export's own PyTorch wrapper."""
    names = runpy.run_path(str(folder / f"{folder.name}_torch.py"))
    function: Callable[..., Any] = names[names["__all__"][0]]
    return function


def load_calls(file: Path) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = torch.load(
        io.BytesIO(gzip.decompress(file.read_bytes())), weights_only=True
    )
    return calls


def _mistake(check: dict[str, Any], whole: torch.Tensor) -> str | None:
    actual = whole.cpu().contiguous()
    if "view" in check:
        actual = actual.as_strided(*check["view"])
    if "scores" not in check:
        return first_difference(actual, check["expected"], check["tolerance"])
    error = selection_error(actual, check["scores"])
    return None if error < check["tolerance"] else f"leaves out a key that is better by {error:.3g}"


def replay(call: dict[str, Any], kernel: Callable[..., Any], device: str = "cuda") -> str | None:
    """What is wrong, if anything is."""
    arguments = [x.to(device, copy=True) if torch.is_tensor(x) else x for x in call["arguments"]]
    results: tuple[torch.Tensor, ...] = ()
    raised = None
    try:
        given = kernel(*arguments)
        results = () if given is None else given if isinstance(given, tuple) else (given,)
    except (ValueError, IndexError) as error:
        raised = f"{type(error).__name__}: {error}"
    if (raised is None) != (call["raises"] is None) or not (raised or "").startswith(call["raises"] or ""):
        return f"raises {raised}, not {call['raises']}"
    tensors = {f"argument {i}": x for i, x in enumerate(arguments)}
    tensors |= {f"result {i}": x for i, x in enumerate(results)}
    for check in call["checks"]:
        if mistake := _mistake(check, tensors[check["of"]]):
            return f"{check['of']} {mistake}"
    for result in results:
        spoil(result)
    return None


def check_case(root: Path, name: str) -> dict[str, Any]:
    calls = load_calls(root / "cases" / f"{name}.pt.gz")
    for number, call in enumerate(calls):
        if mistake := replay(call, load_library(root / "libraries" / call["library"])):
            return {"error": f"in call {number}, {mistake}"}
        torch.cuda.synchronize()
    return {"calls": len(calls)}
