"""An accelerated model on many ranks: each keeps a share of the experts, and tokens travel to them."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from tilewright.torch.models._feed_forward import Experts, MoE
from tilewright.torch.models._group import Group
from tilewright.torch.models._modules import is_plain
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


def _count_experts(moe: MoE) -> int:
    """All of them, even if this rank has loaded only its own."""
    return len(getattr(moe.gate, "base_layer", moe.gate).weight)


def spread(model: Any, group: Group) -> None:
    decoder = getattr(model.get_base_model() if hasattr(model, "get_base_model") else model, "model", None)
    if decoder is None or not hasattr(decoder, "_ranks"):
        raise ValueError("give a checkpoint's name, or an accelerated model: parallelize(accelerate(model))")
    if isinstance(decoder._ranks, Ranks):
        raise ValueError("the model is on many ranks already")
    routed = {
        name: module for name, module in decoder.named_modules(prefix="model") if isinstance(module, MoE)
    }
    for name, moe in routed.items():
        if type(moe) is not MoE or "forward" in vars(moe) or not is_plain(moe.experts, Experts):
            raise ValueError(
                f"{name} or its experts are changed, so ranks cannot share them: merge any adapters"
            )
    for moe, bounds in [(moe, expert_bounds(_count_experts(moe), group.size)) for moe in routed.values()]:
        keep_experts(moe.experts, range(*bounds[group.rank : group.rank + 2]))
        moe.experts.register_state_dict_pre_hook(_refuse_to_save)  # type: ignore[no-untyped-call]
        moe.__class__ = SharedMoE
        vars(moe).update(_group=group, _bounds=bounds)
    decoder._ranks = Ranks(group)
