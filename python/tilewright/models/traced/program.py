"""A traced model as a graph of the language's operations, and as a kernel on its weights."""

import functools
import hashlib
import inspect
import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from tilewright import _core
from tilewright.models.packed import PackedTensor
from tilewright.torch.aten.evaluate import kernel_of
from tilewright.torch.aten.graph import Graph
from tilewright.torch.aten.tensors import Unsupported
from tilewright.torch.compiler import current_coverage

Facts = TypeVar("Facts")


@dataclass
class Program(Generic[Facts]):
    graph: Graph  # its parameters have the names of the inputs and constants that they take
    constants: dict[str, Tensor]
    operations: int  # ATen's, apart from views
    guard: str  # a condition on the named sizes, in Python
    facts: Facts  # what else its caller learnt from the trace


class Step(Generic[Facts]):
    """A program on a model's weights. It holds them by reference, so it sees every write to them."""

    def __init__(self, program: Program[Facts], weights: Mapping[str, Tensor]) -> None:
        self.facts, self._operations = program.facts, program.operations
        self._guard = compile(program.guard, "<guard>", "eval")
        stored = {name: x.weight if isinstance(x, PackedTensor) else x for name, x in weights.items()}
        kernel, fixed = kernel_of(program.graph), {**stored, **program.constants}
        names = [node.name for node in program.graph.parameters]
        pairs = zip(inspect.signature(kernel).parameters, names, strict=True)
        self.kernel = kernel.bind(**{parameter: fixed[name] for parameter, name in pairs if name in fixed})
        self.inputs = [name for name in names if name not in fixed]

    def takes(self, **sizes: int) -> bool:
        """PyTorch traces a dynamic size as one of at least 2. Its graph holds for less too."""
        return bool(eval(self._guard, {"math": math}, {name: max(size, 2) for name, size in sizes.items()}))

    def __call__(self, inputs: Mapping[str, Any]) -> tuple[Tensor, ...]:
        if coverage := current_coverage():
            coverage.compiled += self._operations
        results: tuple[Tensor, ...] = self.kernel(*[inputs[name] for name in self.inputs])
        return results


def load_or_trace(recipe: str, trace: Callable[[], Program[Facts]]) -> Program[Facts] | str:
    """The program, or why there is none. The cache keeps either, so `recipe` must determine it."""

    def traced() -> bytes:
        try:
            return pickle.dumps(trace())
        except Unsupported as reason:
            return pickle.dumps(str(reason))

    kept: Program[Facts] | str = pickle.loads(_core.load_or_trace(f"{_sources()} {recipe}", traced))
    return kept


@functools.cache
def _sources() -> str:
    """Identifies the code that traces and translates."""
    package, digest = Path(__file__).parents[2], hashlib.sha256(torch.__version__.encode())
    for folder in ("torch/aten", "models/traced", "integrations"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
