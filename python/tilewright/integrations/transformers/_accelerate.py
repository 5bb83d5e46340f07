"""From the modules of transformers' models to ours.

Only their classes change. So they keep their weights, settings and hooks, and references to them stay good.
"""

from collections.abc import Iterator
from functools import partial
from types import MethodType, ModuleType
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers.activations import SiLUActivation
from transformers.utils import output_capturing

from tilewright.integrations.transformers import _forward
from tilewright.integrations.transformers._changes import find_changes
from tilewright.integrations.transformers._whole import Whole
from tilewright.integrations.transformers.inference import generation_positions
from tilewright.integrations.transformers.quantized.quantizer import Quantizer, check_loaded
from tilewright.integrations.transformers.quantized.quantizing import check_weights, quantize_in_place
from tilewright.integrations.transformers.releases import check_ling
from tilewright.integrations.transformers.traced import use_traces
from tilewright.models.block import Block
from tilewright.models.delta import DeltaAttention, ForgetGate
from tilewright.models.feed_forward import MLP, Experts, MoE, Router
from tilewright.models.latent import Indexer, LatentAttention
from tilewright.models.modules import METHODS, GatedRMSNorm, Linear, RMSNorm, SiLU
from tilewright.models.ranks import Alone
from tilewright.models.resident import make_resident
from tilewright.models.rotary import Follower, rotary_of
from tilewright.models.settings import (
    ARCHITECTURES,
    LATENT_EPS,
    LING_AS_PUBLISHED,
    check_settings,
    latent_eps,
    unknown_architecture,
)

# By the name of transformers' class, after that of its model.
_OURS: dict[str, type] = {
    "DecoderLayer": Block,
    "Attention": LatentAttention,
    "Indexer": Indexer,
    "DeltaAttention": DeltaAttention,
    "ForgetGate": ForgetGate,
    "MLP": MLP,
    "MoE": MoE,
    "TopkRouter": Router,
    "Experts": Experts,
    "RMSNorm": RMSNorm,
    "RMSNormGated": GatedRMSNorm,
}


def install(modeling: ModuleType) -> None:
    """A quantised checkpoint of a model that we have layers for comes back accelerated."""
    for name in ARCHITECTURES.values():
        if hasattr(modeling, name):
            Quantizer.finishers[getattr(modeling, name)] = accelerate_in_place


def accelerate_in_place(model: Any, quantize: str | None = None) -> None:
    if hasattr(model, "get_base_model"):  # PEFT's wrapper
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel):
        raise ValueError(f"accelerate takes one of transformers' models, not a {type(model).__name__}")
    for name, weight in model.named_parameters():
        if weight.device.type != "cpu":
            raise ValueError(f"{name} is on {weight.device}, but Tilewright's layers run on the CPU")
    if quantize is not None:
        check_weights(model, quantize)
    native = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("transformers.")}
    if native & set(ARCHITECTURES.values()):
        _replace_layers(model)
    elif type(model).__name__ in (*ARCHITECTURES.values(), LING_AS_PUBLISHED):
        if type(model).__name__ == LING_AS_PUBLISHED:
            check_ling()
        advice = ", but not as remote code: load it without trust_remote_code"
        raise unknown_architecture(type(model).__name__, advice)
    else:
        check_loaded(model, by_us=False)
        use_traces(model)
    if quantize is not None:  # last, since it cannot be undone
        quantize_in_place(model, quantize)
    make_resident(model)


def _replace_layers(model: Any) -> None:
    _check(model)
    decoder = model.model
    _remove_idle_changes(decoder)
    if "forward" in vars(decoder) and not is_accelerated(decoder):
        raise ValueError("model has a forward of its own, which Tilewright cannot run: use a forward hook")
    plan = [(module, type(module), ours) for module, ours in _replaceable(model)]
    replaced = {stock for _, stock, _ in plan} | getattr(decoder, "_replaced", set())
    try:
        for module, _, ours in plan:
            module.__class__ = ours
        find_changes(decoder, decoder.layers, replaced)
        _check_attention(decoder)
    except BaseException:
        for module, stock, _ in plan:
            module.__class__ = stock
        raise

    for module, _, _ in plan:
        _complete(module, model.config)
    decoder._replaced = replaced
    if not is_accelerated(decoder):
        decoder._ranks, decoder._rotary = Alone(), Follower()
        # Partial functions, unlike bound ones, follow their model through pickle.
        decoder.forward = partial(_forward.forward, decoder)
        model.forward = vars(model).get("forward") or Whole(model)
        model._prepare_position_ids_for_generation = partial(generation_positions, model)
        model._get_candidate_generator = partial(_forward.candidate_generator, model)
    _forward.follow_rotary(decoder, decoder.layers)


def is_accelerated(decoder: Any) -> bool:
    return hasattr(decoder, "_ranks")


def _check(model: Any) -> None:
    check_settings(model.config.model_type, model.config.to_dict())
    check_loaded(model, by_us=True)


def _check_attention(decoder: Any) -> None:
    if hasattr(decoder, "rotary_emb"):
        rotary_of(decoder.rotary_emb)
    _forward.check_first(decoder.layers)
    for gate in decoder.modules():
        if isinstance(gate, ForgetGate) and gate.bound is not None and not gate.bound < 0:
            raise ValueError(f"kda_lower_bound must be negative, not {gate.bound}")


def _remove_idle_changes(decoder: Any) -> None:
    """Those that transformers itself leaves behind. It makes them again if it needs them."""
    for module in decoder.modules():
        for key, hook in list(module._forward_hooks.items()):
            if getattr(hook, "__module__", None) == output_capturing.__name__:
                del module._forward_hooks[key]
        own, usual = vars(module).get("forward"), type(module).forward
        if isinstance(own, MethodType) and own.__self__ is module and own.__func__ is usual:
            del vars(module)["forward"]
    decoder._output_capturing_hooks_installed = False


def _replaceable(model: Any) -> Iterator[tuple[Any, type]]:
    """A module of another class, or with methods of its own, stays as it is, and its parent calls it."""
    prefix = ARCHITECTURES[model.config.model_type].removesuffix("ForCausalLM")

    def ours_for(kind: type) -> type | None:
        is_native = kind.__module__.startswith("transformers.")
        return _OURS.get(kind.__name__.removeprefix(prefix)) if is_native else None

    def visit(name: str, module: nn.Module) -> Iterator[tuple[Any, type]]:
        kind, ours = type(module), ours_for(type(module))
        if kind is nn.Linear and ("_proj" in name or name in ("wq_b", "wk", "lm_head")):
            ours = _forward.Head if name == "lm_head" else Linear
        elif kind in (SiLUActivation, nn.SiLU) and name == "act_fn":
            ours = SiLU
        is_paged = ours in (Block, LatentAttention, DeltaAttention, Indexer)  # which cannot stay
        if ours and (is_paged or vars(module).keys().isdisjoint(METHODS)):
            yield module, ours
        is_layer = isinstance(module, tuple(_OURS.values())) or any(map(ours_for, kind.__mro__))
        for own, child in module.named_children():
            if own == "base_layer":  # within an adapter
                yield from visit(name, child)
            elif is_layer or module is model.model.layers:
                yield from visit(own, child)

    yield from visit("layers", model.model.layers)
    yield from visit("norm", model.model.norm)
    yield from visit("lm_head", model.lm_head)


def _complete(module: Any, config: Any) -> None:
    """Adds what transformers has in the code of a model, and not in an attribute."""
    is_glm = config.model_type == "glm_moe_dsa"
    if isinstance(module, Block | LatentAttention):
        module.returns_keys = is_glm
    if isinstance(module, Indexer):
        module.layout = "interleaved" if is_glm else "half"
    if isinstance(module, LatentAttention):
        for name, norm in module.named_modules():  # whatever wraps them
            if "_a_layernorm" in name and getattr(norm, "variance_epsilon", None) == LATENT_EPS:
                norm.variance_epsilon = latent_eps(config)
