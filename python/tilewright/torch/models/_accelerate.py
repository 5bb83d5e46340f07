"""From the modules of transformers' models to ours."""

from functools import partial
from typing import Any

import torch
from torch import nn

import tilewright as tw
from tilewright.torch.models import _forward
from tilewright.torch.models._block import Block
from tilewright.torch.models._delta import DeltaAttention, ForgetGate
from tilewright.torch.models._feed_forward import MLP, Experts, MoE, Router
from tilewright.torch.models._latent import Indexer, LatentAttention, Rotary
from tilewright.torch.models._modules import RMSNorm
from tilewright.torch.models._ranks import Alone
from tilewright.torch.models._settings import (
    ARCHITECTURES,
    check_quantization,
    check_settings,
    require,
    unknown_architecture,
)


def replace_layers(model: Any) -> None:
    """The model is changed only once nothing can fail."""
    _check(model)
    config, decoder = model.config, model.model
    if isinstance(decoder.norm, RMSNorm):
        return
    rotary = _rotary(config, decoder)
    blocks = [_block(layer, config, rotary) for layer in decoder.layers]
    norm, head = _norm(decoder.norm), _forward.Head(model.lm_head)

    decoder.layers, decoder.norm, model.lm_head = nn.ModuleList(blocks), norm, head
    decoder._ranks = Alone()
    # Partial functions, unlike bound ones, follow their model through pickle.
    decoder.forward = partial(_forward.forward, decoder)
    model._prepare_position_ids_for_generation = partial(_forward.generation_positions, model)
    model._get_candidate_generator = partial(_forward.candidate_generator, model)


def _check(model: Any) -> None:
    native = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("transformers.")]
    if not set(native) & set(ARCHITECTURES.values()):
        remote = type(model).__module__.startswith("transformers_modules")
        advice = ", but not as remote code: load it without trust_remote_code" if remote else ""
        raise unknown_architecture(type(model).__name__, advice)
    check_settings(model.config.model_type, model.config.to_dict())
    if quantization := getattr(model.config, "quantization_config", None):
        check_quantization(quantization)
    for name, weight in model.named_parameters():
        if weight.device.type != "cpu":
            raise ValueError(f"{name} is on {weight.device}, but Tilewright's layers run on the CPU")


def _rotary(config: Any, decoder: Any) -> Rotary:
    """The frequencies are made anew, since the model's own are float32, or narrower if it has been cast."""
    if not hasattr(decoder, "rotary_emb"):
        return Rotary()
    given, yarn = config.rope_parameters, {}
    require("rope_type", given["rope_type"], "default", "yarn")
    if given["rope_type"] == "yarn":
        require("truncate", given.get("truncate", True), True)
        length = given["original_max_position_embeddings"]
        yarn = {
            "factor": given["factor"] or config.max_position_embeddings / length,
            "original_length": length,
        }
        yarn |= {name: given[name] for name in ("beta_fast", "beta_slow") if given.get(name)}
    frequencies = tw.ops.rope_frequencies.interpret(config.qk_rope_head_dim, given["rope_theta"], **yarn)
    return Rotary(torch.from_numpy(frequencies), float(decoder.rotary_emb.attention_scaling))


def _block(layer: Any, config: Any, rotary: Rotary) -> Block:
    attention = layer.self_attn
    return Block(
        layer,
        input_layernorm=_norm(layer.input_layernorm),
        self_attn=_delta(attention) if hasattr(attention, "conv1d") else _latent(attention, config, rotary),
        post_attention_layernorm=_norm(layer.post_attention_layernorm),
        mlp=_moe(layer.mlp, config) if hasattr(layer.mlp, "experts") else MLP(layer.mlp),
    )


def _norm(source: Any) -> RMSNorm:
    return RMSNorm(source, source.variance_epsilon)


def _latent(source: Any, config: Any, rotary: Rotary) -> LatentAttention:
    children: dict[str, nn.Module] = {
        name: _norm(child) for name, child in source.named_children() if name.endswith("layernorm")
    }
    sparse = hasattr(source, "indexer")
    if sparse and source.indexer is not None:
        layout: Any = "interleaved" if config.model_type == "glm_moe_dsa" else "half"
        children["indexer"] = Indexer(source.indexer, topk=config.index_topk, rotary=rotary, layout=layout)
    elif sparse and source.layer_idx == 0:
        raise ValueError("indexer_types must start with 'full': the first layer has no indexer to share")
    return LatentAttention(
        source, heads=source.num_heads, scale=source.scaling, rotary=rotary, sparse=sparse, **children
    )


def _delta(source: Any) -> DeltaAttention:
    gate = source.forget_gate
    bound = gate.lower_bound if getattr(gate, "safe_gate", False) else None
    if bound is not None and not bound < 0:
        raise ValueError(f"kda_lower_bound must be negative, not {bound}")
    return DeltaAttention(
        source, lower_bound=bound, forget_gate=ForgetGate(gate), o_norm=_norm(source.o_norm)
    )


def _moe(source: Any, config: Any) -> MoE:
    router = Router(
        source.gate,
        topk=config.num_experts_per_tok,
        groups=config.n_group,
        topk_groups=config.topk_group,
        scale=config.routed_scaling_factor,
        normalize=config.norm_topk_prob,
    )
    routed, shared = source.experts, source.shared_experts
    return MoE(
        source,
        gate=router,
        experts=Experts(routed, getattr(routed, "limit", None) or 0),
        shared_experts=MLP(shared, getattr(shared, "limit", None) or 0),
    )
