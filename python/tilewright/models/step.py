"""From what an engine has scheduled to the batches that our layers take."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import torch
from torch import Tensor

from tilewright.models.batch import Batch, Run


class Memory(NamedTuple):
    """A layer's caches, and where in them a step's requests are."""

    caches: list[Tensor]
    batch: Batch


def in_blocks(blocks: Tensor, examples: list[Tensor]) -> list[Tensor]:
    """A layer's paged caches, in blocks of [rows, all their widths]. A block has one after the other."""
    count, rows, _ = blocks.shape
    parts = torch.split(blocks.view(count, -1), [rows * x.shape[2:].numel() for x in examples], dim=1)
    return [part.view(count, rows, *x.shape[2:]) for part, x in zip(parts, examples, strict=True)]


class Step:
    """Each request's `counts` new tokens, which bring it to its `lengths`. The last `drafts` may fall."""

    def __init__(
        self, counts: Sequence[int], lengths: Sequence[int], drafts: Sequence[int] | None = None
    ) -> None:
        self.counts, self.lengths = counts, lengths
        self.drafts = drafts or [0] * len(counts)

    def in_pages(self, table: Tensor, page: int) -> Batch:
        """For attention. `table` has each request's pages, of `page` rows."""
        batch = self._batch()
        batch.block_table = table[: len(self.counts), : -(-max(self.lengths) // page)].long().contiguous()
        owner = torch.repeat_interleave(batch.cu_seqlens.diff())
        batch.places = batch.block_table[owner, batch.positions // page], batch.positions % page
        return batch

    def in_slots(self, slots: Tensor, snapshots: Mapping[int, int] = {}) -> Batch:
        """For KDA. Each request's state is in slots[b, 0], and goes to slots[b, j] after its draft j.

        The state of a request in `snapshots` is also copied to that slot, before any later request starts.
        """
        batch, runs = self._batch(), list[Run]()
        ended = list(accumulate((b in snapshots for b in range(len(self.counts))), initial=0))

        def kind(b: int) -> tuple[bool, int]:
            return self.counts[b] == 1 or self.drafts[b] > 0, ended[b]

        for (is_stepped, _), group in groupby(range(len(self.counts)), kind):
            requests = list(group)
            last = requests[-1]
            copy = (int(slots[last, 0]), snapshots[last]) if last in snapshots else ()
            runs.append(Run(requests[0], last + 1, is_stepped, *copy))
        batch.slots, batch.runs = slots[: len(self.counts)].long().contiguous(), torch.tensor(runs)
        return batch

    def _batch(self) -> Batch:
        starts, lengths = torch.tensor([0, *accumulate(self.counts)]), torch.tensor(self.lengths)
        shift, none = torch.repeat_interleave(lengths - starts[1:], starts.diff()), lengths[:0]
        return Batch(torch.arange(len(shift)) + shift, starts, lengths, none, (none, none))
