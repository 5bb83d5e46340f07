"""An accelerated model on many ranks: each keeps a share of the experts, and tokens travel to them."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from tilewright.torch.models._feed_forward import Experts, MoE
from tilewright.torch.models._group import Group
from tilewright.torch.models._modules import RMSNorm
from tilewright.torch.models._ranks import Ranks


def _refuse_to_save(*_: object) -> NoReturn:
    raise ValueError("this rank holds only its own experts: save the model before parallelize")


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
    def __init__(self, source: MoE, group: Group) -> None:
        self._bounds = expert_bounds(len(source.gate.weight), group.size)
        experts = Experts(source.experts, source.experts.limit)
        keep_experts(experts, range(*self._bounds[group.rank : group.rank + 2]))
        experts.register_state_dict_pre_hook(_refuse_to_save)  # type: ignore[no-untyped-call]
        super().__init__(source, experts=experts)
        self._group = group

    def forward(self, x: Tensor) -> Tensor:
        group, bounds = self._group, self._bounds
        _, ids, weights = self.gate(x)
        # A token goes to a rank once, however many of its experts are there.
        homes = torch.bucketize(ids, torch.tensor(bounds[1:]), right=True)
        goes = (homes == torch.arange(group.size)[:, None, None]).any(dim=2)
        tokens, sent = goes.nonzero()[:, 1], goes.sum(dim=1)
        ones = [1] * group.size
        received = group.exchange(sent[:, None], ones, ones)()[:, 0].tolist()
        routes = torch.cat([ids, weights.view(torch.int32)], dim=1)
        arriving = [group.exchange(rows[tokens], sent.tolist(), received) for rows in (x, routes)]
        out: Tensor = self.shared_experts(x)  # while they travel

        theirs, routes = (wait() for wait in arriving)
        ids, weights = routes.chunk(2, dim=1)
        first, last = bounds[group.rank : group.rank + 2]
        ids = torch.where((first <= ids) & (ids < last), ids - first, -1)
        parts = self.experts(theirs, ids, weights.contiguous().view(torch.float32))
        returning = group.exchange(parts, received, sent.tolist())
        return out.float().index_add_(0, tokens, returning().float()).to(x.dtype)


def spread(model: Any, group: Group) -> None:
    decoder = getattr(model, "model", None)
    if decoder is None or not isinstance(getattr(decoder, "norm", None), RMSNorm):
        raise ValueError("give a checkpoint's name, or an accelerated model: parallelize(accelerate(model))")
    if isinstance(decoder._ranks, Ranks):
        raise ValueError("the model is on many ranks already")
    for block in decoder.layers:
        if isinstance(block.mlp, MoE):
            block.mlp = SharedMoE(block.mlp, group)
    decoder._ranks = Ranks(group)
