"""The agent's tasks, and the check that a kernel does one. It shares no code with `tilewright verify`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tilewright import modules


class Wrong(Exception):
    pass


class _InFloat64(TorchFunctionMode):
    """A reference's `x.float()` is meant to widen."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.double if func is Tensor.float else func)(*args, **kwargs or {})


def _outcome(function: Callable[..., Any], arguments: list[Tensor]) -> list[Tensor]:
    """Its results, and then its arguments, which it may have written."""
    copies = [x.clone() for x in arguments]
    return [x for x in tree_leaves(function(*copies)) if x is not None] + copies


def _is_close(ours: Tensor, exact: Tensor, eager: Tensor) -> bool:
    """No further from float64 than a few roundings, beyond what PyTorch is."""
    if not ours.is_floating_point():  # near-ties go either way
        return bool((ours != exact).sum() <= ours.numel() // 1000 + 2 * (eager != exact).sum())
    roundings = 8 if ours.itemsize > 2 else 1
    allowed = roundings * torch.finfo(ours.dtype).eps * exact.abs().max() + 2 * (eager - exact).abs().max()
    return bool((ours - exact).abs().max() <= allowed)


@dataclass
class Task:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem.partition("_")[2]

    @cached_property
    def _module(self) -> ModuleType:
        return modules.from_file(self.path)

    @property
    def request(self) -> str:
        return " ".join(str(self._module.__doc__).split())

    @property
    def reference(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self._module, self.name)
        return function

    @property
    def sizes(self) -> dict[str, int]:
        """The dynamic ones, as in the example."""
        parameters = inspect.signature(self._module.example_inputs).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    def inputs(self, **sizes: int) -> list[Tensor]:
        torch.manual_seed(0)
        return list(self._module.example_inputs(**sizes))

    def check(self, kernel: Callable[..., Any]) -> None:
        """At the example's sizes, and at odd ones."""
        for sizes in (self.sizes, {name: size + size // 2 | 1 for name, size in self.sizes.items()}):
            inputs = self.inputs(**sizes)
            found, eager = _outcome(kernel, inputs), _outcome(self.reference, inputs)
            with _InFloat64():
                exact = _outcome(self.reference, [x.double() if x.is_floating_point() else x for x in inputs])
            if [(x.dtype, x.shape) for x in found] != [(x.dtype, x.shape) for x in eager]:
                raise Wrong(f"the types or shapes differ at {sizes}")
            if not all(map(_is_close, found, exact, eager)):
                raise Wrong(f"the values differ at {sizes}")


TASKS = [Task(path) for path in sorted(Path(__file__).with_name("tasks").glob("*.py"))]
