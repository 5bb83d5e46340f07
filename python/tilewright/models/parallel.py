"""Experts on many ranks: each keeps a share of them, and tokens travel there."""

import torch
from torch import Tensor, nn

from tilewright.models.feed_forward import MoE
from tilewright.models.group import Group


def expert_bounds(experts: int, ranks: int) -> list[int]:
    """Rank r has the experts from item r up to item r + 1."""
    if experts < ranks:
        raise ValueError(f"{ranks} ranks cannot share {experts} experts")
    return [experts * rank // ranks for rank in range(ranks + 1)]


def keep_experts(experts: nn.Module, own: range) -> None:
    """Frees the others, unless that is done."""
    for name, stack in [*experts.named_parameters(), *experts.named_buffers()]:
        if len(stack) > len(own):
            share = stack.detach()[own.start : own.stop].clone()
            setattr(experts, name, nn.Parameter(share, requires_grad=False))


class SharedMoE(MoE):
    _group: Group
    _bounds: list[int]

    def forward(self, hidden_states: Tensor) -> Tensor:
        group, bounds, x = self._group, self._bounds, hidden_states.flatten(0, -2)
        _, weights, ids = self.gate(hidden_states)
        # A token goes to a rank once, however many of its experts are there.
        homes = torch.bucketize(ids, torch.tensor(bounds[1:]), right=True)
        goes = (homes == torch.arange(group.size)[:, None, None]).any(dim=2)
        tokens, sent = goes.nonzero()[:, 1], goes.sum(dim=1)
        ones = [1] * group.size
        received = group.exchange(sent[:, None], ones, ones)()[:, 0].tolist()
        routes = torch.cat([ids.int(), weights.float().view(torch.int32)], dim=1)
        arriving = [group.exchange(rows[tokens], sent.tolist(), received) for rows in (x, routes)]
        out: Tensor = self.shared_experts(hidden_states)  # while they travel

        theirs, routes = (wait() for wait in arriving)
        ids, weights = routes.chunk(2, dim=1)
        first, last = bounds[group.rank : group.rank + 2]
        ids = torch.where((first <= ids) & (ids < last), ids - first, -1)
        parts = self.experts(theirs, ids, weights.contiguous().view(torch.float32))
        returning = group.exchange(parts, received, sent.tolist())
        total = out.flatten(0, -2).float().index_add(0, tokens, returning().float())
        return total.to(x.dtype).view_as(hidden_states)
