"""A run of decode steps, which share one call's checks and one set of inputs."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import Cache

from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.models.batch import Batch

# Takes what a `PackedStep` does. Its result runs a step on the values that those hold by then, for logits.
Bind: TypeAlias = Callable[
    [dict[str, Tensor], Batch, list[list[Tensor]], NDArray[np.intp]], Callable[[], Tensor]
]


class Decoding:
    """Each step has one new token of every request, at the position after the last.

    A step leaves the processor's caches cold, so any operation of PyTorch's takes 20 µs. Hence the inputs are
    updated in place, through NumPy, and are made anew only when a request needs another page.
    """

    def __init__(
        self, cache: Cache, past: PagedLayers, inputs: dict[str, Tensor], bind: Bind, steps: float
    ) -> None:
        """`inputs` are the first step's, packed, and become its own. `bind` is right for so many `steps`."""
        assert past.sequences is not None
        self._cache, self._past, self._sequences = cache, past, past.sequences
        self._inputs, self._bind = inputs, bind
        self._tokens = inputs["input_ids"].numpy()
        self._counters = [inputs[name].numpy() for name in ("position_ids", "columns") if name in inputs]
        self._columns = past.get_seq_length()
        self._end = self._columns + steps
        self._changes = self._sequences.changes
        self._run: Callable[[], Tensor] | None = None
        self._places: list[NDArray[np.int64]] = []  # the lengths, and the rows in the last pages

    def goes_on(self) -> bool:
        """Whether it serves another step. It does not if anything else has touched the cache."""
        past = self._past
        return (
            past.get_seq_length() == self._columns < self._end
            and self._cache.layers == [past]
            and past.sequences is self._sequences
            and self._sequences.changes == self._changes
            and not past.record_past
        )

    def step(self, tokens: NDArray[np.int64]) -> Tensor:
        """The logits that follow these tokens, with a row for each request."""
        past, sequences = self._past, self._sequences
        self._tokens[:] = tokens
        past.unfinished = True
        if self._run is not None and sequences.advance():
            for place in self._places:
                place += 1
        else:
            self._run = self._extend()
        logits = self._run()
        for counter in self._counters:
            counter += 1
        past.add_column()
        self._columns, self._changes, past.unfinished = self._columns + 1, sequences.changes, False
        return logits

    def _extend(self) -> Callable[[], Tensor]:
        requests = len(self._tokens)
        batch = self._sequences.extend([1] * requests, self._inputs["position_ids"])
        self._places = [batch.seqlens.numpy(), batch.places[1].numpy()]
        return self._bind(self._inputs, batch, self._sequences.caches, np.arange(requests))
