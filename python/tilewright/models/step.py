"""From what an engine has scheduled to the batches that our layers take."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import torch
from torch import Tensor

from tilewright.models.batch import Batch
from tilewright.models.delta import TOKENS_WORTH_PREFILLING
from tilewright.models.latent import QUERIES_WORTH_EXPANDING

# A number of tokens for each way in which the layers treat a request.
WAYS = (1, TOKENS_WORTH_PREFILLING, QUERIES_WORTH_EXPANDING)


class Memory(NamedTuple):
    """A layer's caches, and where in them each run of a step's requests is."""

    caches: list[Tensor]
    batches: list[Batch]
    # By the number of a run: a slot, and another that must have a copy of its state once that run is done.
    snapshots: Mapping[int, tuple[int, int]] = {}


def in_blocks(blocks: Tensor, examples: list[Tensor]) -> list[Tensor]:
    """A layer's paged caches, in blocks of [rows, all their widths]. A block has one after the other."""
    count, rows, _ = blocks.shape
    parts = torch.split(blocks.view(count, -1), [rows * example.shape[-1] for example in examples], dim=1)
    return [part.view(count, rows, -1) for part in parts]


class Step:
    """Each request's `counts` new tokens, which bring it to its `lengths`. The last `drafts` may not stand.

    A layer picks its operators by a batch's mean count, which would suit neither a prompt nor the decoding
    requests beside it. So attention takes each run of like requests apart.
    """

    def __init__(
        self, counts: Sequence[int], lengths: Sequence[int], drafts: Sequence[int] | None = None
    ) -> None:
        self.counts, self.lengths = counts, lengths
        self.drafts = drafts or [0] * len(counts)

    def in_pages(self, table: Tensor, page: int) -> list[Batch]:
        """For latent attention. `table` has each request's pages, of `page` rows."""
        batches = []
        for run, batch in self._runs():
            batch.block_table = table[run, : -(-max(self.lengths[run]) // page)].long()
            owner = torch.repeat_interleave(batch.cu_seqlens.diff())
            batch.places = batch.block_table[owner, batch.positions // page], batch.positions % page
            batches.append(batch)
        return batches

    def in_slots(self, slots: Tensor) -> list[Batch]:
        """For KDA. Each request's state is in slots[b, 0], and goes to slots[b, j] after its draft j."""
        batches = []
        for run, batch in self._runs():
            batch.slots = (slots[run] if self.drafts[run.start] else slots[run, 0]).long().contiguous()
            batches.append(batch)
        return batches

    def _runs(self) -> Iterator[tuple[slice, Batch]]:
        def way(b: int) -> int:
            return 0 if self.drafts[b] else sum(self.counts[b] >= least for least in WAYS)

        for _, group in groupby(range(len(self.counts)), way):
            first, *rest = group
            run = slice(first, first + 1 + len(rest))
            counts, lengths = self.counts[run], torch.tensor(self.lengths[run])
            starts, none = torch.tensor([0, *accumulate(counts)]), lengths[:0]
            shift = torch.repeat_interleave(lengths - starts[1:], starts.diff())
            yield run, Batch(torch.arange(len(shift)) + shift, starts, lengths, none, (none, none))
