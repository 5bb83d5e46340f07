"""Which tokens each rank computes.

Every rank gets the same call and returns the same result. A new prompt is cut zigzag over all of them. After
that, each request lives on one rank.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from tilewright.models.batch import Batch
from tilewright.models.group import Group
from tilewright.models.sequences import Sequences


class Alone:
    """One process, which computes everything."""

    def begin(
        self, sequences: Sequences, x: Tensor, real: Tensor, positions: Tensor, changed: bool
    ) -> tuple[int, bool]:
        """Before a call's first piece.

        Gives the number of ranks that will share each request's tokens, and whether any has a changed model.
        """
        sequences.check_together()
        return 1, changed

    def piece(
        self, sequences: Sequences, real: Tensor, positions: Tensor, drafts: bool
    ) -> tuple[Tensor, Batch]:
        """Makes room for a run of columns. Gives which of their tokens are this rank's, and their batch."""
        return real, sequences.extend(real.sum(dim=1).tolist(), positions[real], drafts=drafts)

    def end(self, sequences: Sequences, states: Iterable[Tensor]) -> None:
        """After its last piece."""

    def add_up(self, values: Tensor) -> None:
        """Fills in the other ranks' tokens, which are zeros."""


class Ranks(Alone):
    def __init__(self, group: Group) -> None:
        self._group = group

    def begin(
        self, sequences: Sequences, x: Tensor, real: Tensor, positions: Tensor, changed: bool
    ) -> tuple[int, bool]:
        # A token that differs would not fail. It would give every rank a wrong result.
        weights = torch.arange(1, real.numel() + 1).view_as(real) * real
        digest = ((x.detach().contiguous().view(torch.uint8).sum(dim=-1) + 257 * positions) * weights).sum()
        facts = torch.tensor([[*real.shape, int(digest), sequences.spread, changed]])
        everyones = self._group.gather(facts, [1] * self._group.size)()
        if not (everyones == facts)[:, :-1].all():
            raise ValueError(
                "the ranks were given different tokens, positions or caches: make the same calls "
                "on all of them, and seed them alike to sample"
            )
        changed = bool(everyones[:, -1].any())
        # A recurrent state cannot start in the middle of a sequence, and a changed kv_b_proj takes all of it.
        if changed or sequences.recurrent or real.shape[1] < 2 * self._group.size:
            sequences.spread_over(self._group.rank, self._group.size)
        return 1 if sequences.spread else self._group.size, changed

    def piece(
        self, sequences: Sequences, real: Tensor, positions: Tensor, drafts: bool
    ) -> tuple[Tensor, Batch]:
        if sequences.spread:
            own = torch.tensor([request.is_own for request in sequences.requests])
            return super().piece(sequences, real & own[:, None], positions, drafts)
        return self._zigzag(real, super().piece(sequences, real, positions, drafts)[1])

    def end(self, sequences: Sequences, states: Iterable[Tensor]) -> None:
        sequences.spread_over(self._group.rank, self._group.size)
        for state in states:
            self.add_up(state)

    def add_up(self, values: Tensor) -> None:
        self._group.add_up(values)

    def _zigzag(self, real: Tensor, whole: Batch) -> tuple[Tensor, Batch]:
        """Of a request's 2P chunks, rank r takes r and 2P - 1 - r, which evens out the causal work.

        Each chunk is a request of its own that ends where the chunk does, on the same pages.
        """
        rank, size = self._group.rank, self._group.size
        counts = real.sum(dim=1)
        cuts = counts[:, None] * torch.arange(2 * size + 1) // (2 * size)
        chunks = torch.arange(2 * size).repeat(len(real)).repeat_interleave(cuts.diff().flatten())
        owners = torch.minimum(chunks, 2 * size - 1 - chunks)
        mine, chosen = torch.zeros_like(real), [rank, 2 * size - 1 - rank]
        mine[real] = owners == rank
        by_rank = owners.argsort(stable=True)  # the order in which their rows arrive
        share = partial(self._group.gather, counts=owners.bincount(minlength=size).tolist())
        return mine, replace(
            whole,
            positions=whole.positions[owners == rank],
            cu_seqlens=torch.tensor([0, *accumulate(cuts.diff()[:, chosen].flatten().tolist())]),
            seqlens=((whole.seqlens - counts)[:, None] + cuts[:, 1:][:, chosen]).flatten(),
            block_table=whole.block_table.repeat_interleave(2, dim=0),
            places=(whole.places[0][by_rank], whole.places[1][by_rank]),
            share=share,
        )
