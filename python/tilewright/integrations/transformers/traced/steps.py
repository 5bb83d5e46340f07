"""The steps that one state of a model has been traced into."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import torch

from tilewright.integrations.transformers.state import State
from tilewright.integrations.transformers.traced.twin import by_name
from tilewright.models.traced.program import Facts, Program, Step, load_or_trace
from tilewright.torch.aten.tensors import Unsupported, need

Sizes: TypeAlias = dict[str, int]

_MOST_VARIANTS = 8  # of one kind of call, for code that branches on sizes

_tracing = threading.RLock()  # PyTorch's tracer is not safe from two threads


class Steps:
    def __init__(self, state: State) -> None:
        self.state = state
        self._known: dict[Hashable, dict[Hashable, Step[Any] | str]] = {}  # by the kind, and the traced sizes

    def find(self, kind: Hashable, trace: Callable[[Sizes], Program[Facts]], **sizes: int) -> Step[Facts]:
        """A step for such calls, at these sizes. Raises Unsupported if there can be none.

        The first trace is at small sizes, so that a call which is too long for the model spoils no other.
        """
        kind = kind, torch.get_default_dtype()
        variants = self._known.setdefault(kind, {})

        def traced_at(examples: Sizes) -> Step[Facts]:
            if (key := tuple(examples.values())) not in variants:
                need(len(variants) < _MOST_VARIANTS, "its code branches on the sizes of its inputs")
                with _tracing:
                    found = load_or_trace(f"{self.state.key} {kind!a} {key}", lambda: trace(examples))
                    variants.setdefault(key, self._bind(found))
            if isinstance(step := variants[key], str):
                raise Unsupported(step)
            return step

        traced_at({name: 3 + number for number, name in enumerate(sizes)})
        for step in list(variants.values()):
            if not isinstance(step, str) and step.takes(**sizes):
                return step
        return traced_at(sizes)

    def _bind(self, program: Program[Facts] | str) -> Step[Facts] | str:
        return program if isinstance(program, str) else Step(program, by_name(self.state.tensors))
