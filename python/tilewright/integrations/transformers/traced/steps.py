"""The steps that one state of a model has been traced into."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch

from tilewright.integrations.transformers.traced.state import State
from tilewright.integrations.transformers.traced.twin import by_name
from tilewright.models.traced.program import Facts, Program, Step, load_or_trace
from tilewright.torch.aten.tensors import Unsupported

_MOST_VARIANTS = 8  # of one kind of call, for code that branches on sizes

_tracing = threading.RLock()  # PyTorch's tracer is not safe from two threads


class Steps:
    def __init__(self, state: State) -> None:
        self.state = state
        self._known: dict[Hashable, list[Step[Any] | str]] = {}

    def find(self, kind: Hashable, trace: Callable[[], Program[Facts]], **sizes: int) -> Step[Facts]:
        """A step for such calls, at these sizes. Raises Unsupported if there can be none."""
        kind = kind, torch.get_default_dtype()
        variants = self._known.setdefault(kind, [])
        for number in range(_MOST_VARIANTS):
            if number == len(variants):
                with _tracing:
                    found = load_or_trace(f"{self.state.key} {kind!a} {number}", trace)
                    if number == len(variants):
                        variants.append(self._bind(found))
            if isinstance(step := variants[number], str):
                raise Unsupported(step)
            if step.takes(**sizes):
                return step
        raise Unsupported("its code branches on the sizes of its inputs")

    def _bind(self, program: Program[Facts] | str) -> Step[Facts] | str:
        return program if isinstance(program, str) else Step(program, by_name(self.state.tensors))
