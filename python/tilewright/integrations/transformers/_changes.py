"""What a user has changed in a model: hooks, adapters, and other modules or methods in place of the usual.

It may happen at any time, so each call looks again. The layers honour most changes by calling the module, on
tensors that are laid out as in transformers. The others are refused here.
"""

import functools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from torch import nn
from torch.nn.modules import module as every_module
from torch.nn.utils.parametrize import type_before_parametrizations
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tilewright.models.block import Block
from tilewright.models.delta import DeltaAttention, ForgetGate
from tilewright.models.feed_forward import MLP, Experts, MoE, Router
from tilewright.models.latent import Indexer, LatentAttention
from tilewright.models.modules import (
    METHODS,
    GatedRMSNorm,
    Linear,
    RMSNorm,
    SiLU,
    is_changed,
    is_plain,
)
from tilewright.models.packed import PackedTensor
from tilewright.models.parallel import SharedMoE

# Each class that our layers know, and the attributes of it that they take to have one value.
_KNOWN: dict[type, dict[str, object]] = {
    **{kind: {} for kind in (Block, Indexer, ForgetGate, MLP, MoE, SharedMoE, Router, Linear, RMSNorm, SiLU)},
    LatentAttention: {"is_causal": True},
    DeltaAttention: {"activation": "silu"},
    GatedRMSNorm: {"activation": "sigmoid"},
    Experts: {"limit_after_act": True},
    nn.Conv1d: {},
    nn.LayerNorm: {},
}

_HELPER = re.compile(r"apply_rotary_pos_emb\w*|rotate_half|eager_attention_forward|repeat_kv")


class _Refusal(Exception):
    """Its arguments are a module and what is wrong with it. The module's name takes a search."""


def find_changes(decoder: Any, blocks: Iterable[Any], replaced: Iterable[type]) -> bool:
    """Whether there are any to honour. `replaced` are the classes that ours stand for."""
    check_classes(decoder.config, replaced)
    try:
        if not is_native(type(decoder).forward):
            _refuse_kind(decoder)
        if hasattr(decoder, "rotary_emb"):
            _check_rotary(decoder.rotary_emb)
        changed = _differs(decoder.norm)
        for block in blocks:
            _check_block(block)
            changed |= _differs(block)
    except _Refusal as refusal:
        module, cause = refusal.args
        name = next(name for name, other in decoder.named_modules(prefix="model") if other is module)
        raise ValueError(f"{name} {cause}") from None
    return changed


def _differs(module: nn.Module) -> bool:
    members, fixed = vars(module), _KNOWN.get(type(module))
    changed = fixed is None or is_changed(module)
    for name, value in (fixed or {}).items():
        if members.get(name, value) != value:
            raise _Refusal(module, f"has {name}={members[name]!r}, but Tilewright implements only {value!r}")
    if type(module) is Linear and _takes_over_functions(type(module.weight)):
        raise _Refusal(
            module, f"has a weight of type {type(module.weight).__name__}, whose own F.linear cannot run"
        )
    if type(module) is SharedMoE and not is_plain(module.experts, Experts):
        raise _Refusal(
            module.experts, "is changed, but on many ranks it gets only some of the tokens and experts"
        )
    if changed and isinstance(module, Experts | LatentAttention):
        for name in (METHODS - {"forward"}) & members.keys():
            _refuse_method(module, name)
    for child in module._modules.values():
        if child is not None:
            changed |= _differs(child)
    return changed


@functools.cache
def _takes_over_functions(kind: type) -> bool:
    hooks = {"__torch_function__", "__torch_dispatch__"}
    known = (*nn.Parameter.__mro__, *PackedTensor.__mro__)
    return any(hooks & vars(base).keys() for base in kind.__mro__ if base not in known)


def _check_block(block: Any) -> None:
    _check_paged(block, Block)
    attention = block.self_attn
    _check_paged(attention, LatentAttention, DeltaAttention)
    if attention.recurrent:
        _check_fused(attention.conv1d, type_before_parametrizations(attention.conv1d) is nn.Conv1d)
        if attention.conv1d.bias is not None:
            raise _Refusal(attention.conv1d, "has a bias, which Tilewright does not implement")
        return
    if attention.training and attention.attention_dropout:
        raise _Refusal(attention, "is in training mode, with dropout, which is not implemented: call eval()")
    if attention.sparse and attention.indexer is not None:
        _check_fused(attention.indexer, type(attention.indexer) is Indexer)


def _check_paged(module: nn.Module, *kinds: type) -> None:
    """Ours takes transformers' hidden states, but pages in place of its masks, angles and cache."""
    if type(module) not in kinds:
        _refuse_kind(module)
    if "forward" in vars(module):
        _refuse_method(module, "forward")
    if module._forward_hooks_with_kwargs or module._forward_pre_hooks_with_kwargs:
        raise _Refusal(
            module, "has a hook with_kwargs, but Tilewright's layers have other arguments than transformers'"
        )


def _check_fused(module: nn.Module, is_usual: bool) -> None:
    """Nothing in our layers corresponds to a call of it."""
    if not is_usual:
        _refuse_kind(module)
    if "forward" in vars(module):
        _refuse_method(module, "forward")
    if is_changed(module):
        raise _Refusal(module, "has a hook, which cannot run: Tilewright's kernels do that module's work")


def _check_rotary(module: nn.Module) -> None:
    kind = type(module)
    _check_fused(module, kind.__name__.endswith("RotaryEmbedding") and is_native(kind.forward))


def check_classes(config: Any, replaced: Iterable[type]) -> None:
    """Changes that are meant for all modules, or all of a class, would miss ours."""
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        raise ValueError(
            "a global forward hook would not see transformers' modules in an accelerated model: "
            "register it on the modules that it is for"
        )
    for kind in (*replaced, *_KNOWN):
        for variables, name in _helpers_of(kind):
            helper = variables[name]  # transformers makes a module of one that a hub kernel may stand for
            if not is_native(type(helper).forward if isinstance(helper, nn.Module) else helper):
                raise ValueError(
                    f"{kind.__module__}.{name} is replaced, but Tilewright's kernels do its work: "
                    "use a hook on the modules that it is for"
                )
        for name in (*METHODS, "__call__"):
            if name in vars(kind) and not is_native(vars(kind)[name]):
                raise ValueError(
                    f"{kind.__name__}.{name} is replaced in the class itself, which Tilewright's layers "
                    "cannot follow: change the modules that it is for"
                )
    for option, functions in (("attn", ALL_ATTENTION_FUNCTIONS), ("experts", ALL_EXPERTS_FUNCTIONS)):
        chosen = getattr(config, f"_{option}_implementation_internal", None)
        if chosen in functions and not is_native(functions[chosen]):
            raise ValueError(
                f"{option}_implementation={chosen!r} cannot run: Tilewright's kernels do its work"
            )


@functools.lru_cache(maxsize=256)
def _helpers_of(kind: type) -> list[tuple[dict[str, Any], str]]:
    """The functions beside one of transformers' attention classes that it calls."""
    is_attention = kind.__module__.startswith("transformers.") and kind.__name__.endswith("Attention")
    variables = vars(sys.modules[kind.__module__]) if is_attention else {}
    return [(variables, name) for name in variables if _HELPER.fullmatch(name)]


@functools.lru_cache(maxsize=256)
def is_native(function: Any) -> bool:
    return all(
        package in ("torch", "transformers", "kernels", "tilewright") for package in _authors(function)
    )


def _authors(function: Any) -> Iterator[str]:
    """The package of a function and of each that it wraps. `__module__` is copied by `functools.wraps`."""
    while function is not None:
        yield getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        function = getattr(function, "__wrapped__", None)


def _refuse_kind(module: nn.Module) -> NoReturn:
    kind = type(module)
    is_stock = kind.__module__.startswith("transformers.") and is_native(kind.forward)
    advice = "call accelerate again" if is_stock else "change its parts, or use a forward hook"
    raise _Refusal(
        module, f"is a {kind.__module__}.{kind.__qualname__}, which Tilewright cannot run: {advice}"
    )


def _refuse_method(module: nn.Module, name: str) -> NoReturn:
    raise _Refusal(module, f"has a {name} of its own, which Tilewright cannot run: change its parts instead")
