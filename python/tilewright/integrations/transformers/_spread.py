"""Puts an accelerated model on many ranks."""

from typing import Any, NoReturn

from tilewright.integrations.transformers._whole import Whole
from tilewright.models.feed_forward import Experts, MoE
from tilewright.models.group import Group
from tilewright.models.modules import is_plain
from tilewright.models.parallel import SharedMoE, expert_bounds, keep_experts
from tilewright.models.ranks import Ranks


def _refuse_to_save(*_: object) -> NoReturn:
    raise ValueError("this rank holds only its own experts: save the model before parallelize")


def _count_experts(moe: MoE) -> int:
    """All of them, even if this rank has loaded only its own."""
    return len(getattr(moe.gate, "base_layer", moe.gate).weight)


def spread(model: Any, group: Group) -> None:
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    decoder = getattr(model, "model", None)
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
    if isinstance(model.forward, Whole):
        model.forward.forget()
