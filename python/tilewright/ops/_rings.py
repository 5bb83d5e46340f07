"""The last few rows of each request, in a slot of a pool. Position p is at row p modulo their number."""

from typing import NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._slots import Slots


class Rings(NamedTuple):
    pool: Tensor  # [slots, rows, D]
    requests: Slots
    lengths: Tensor  # [B], with the new tokens

    def recall(self, b: tw.Int, first: tw.Int | Tensor, into: Tensor) -> None:
        """Fills `into` with the rows that request b had before this call, from position `first` on."""
        ring = self.pool[self.requests.before(b, 0)]
        into[...] = ring[(tw.arange(into.shape[0]) + first) % len(ring)]

    def remember(self, b: tw.Int, *parts: Tensor) -> None:
        """Adds request b's new rows, which are those of the `parts` [T, ...] side by side."""
        shift = self.lengths[b] - self.requests.tokens(b)[1]

        def add(ring: Tensor, lo: Tensor, hi: Tensor) -> None:
            for t in range(max(lo, hi - len(ring)), hi):
                ring[(t + shift) % len(ring)] = tw.concatenate([x[t] for x in parts])

        self.requests.update(b, self.pool, add)
