"""Our layers, with room for their weights, from an engine's config object.

An engine may pin a transformers that lacks a model, so its models cannot be the source.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.models.block import Block
from tilewright.models.delta import DeltaAttention, ForgetGate
from tilewright.models.feed_forward import MLP, Experts, MoE, Router
from tilewright.models.latent import Indexer, LatentAttention
from tilewright.models.modules import GatedRMSNorm, Linear, Part, RMSNorm, SiLU
from tilewright.models.quantized.schemes import scheme_of, settings_of
from tilewright.models.rotary import Rotary, check_rope, frequencies_of, yarn_factor
from tilewright.models.settings import (
    LATENT_EPS,
    check_settings,
    latent_eps,
    require,
)

_COMMON = (
    "vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers first_k_dense_replace "
    "num_attention_heads kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim rms_norm_eps "
    "num_experts_per_tok n_group topk_group routed_scaling_factor rope_parameters"
)
_NEEDED = {
    "deepseek_v32": f"{_COMMON} q_lora_rank n_routed_experts n_shared_experts "
    "index_n_heads index_head_dim index_topk",
    "bailing_hybrid": f"{_COMMON} num_experts num_shared_experts layer_group_size "
    "head_dim short_conv_kernel_size",
}


def check_config(config: Any) -> None:
    """Refuses, by name, a setting that the layers would not honour, or one that they need and lack."""
    require("model_type", config.model_type, *_NEEDED)
    if missing := [
        name for name in _NEEDED[config.model_type].split() if getattr(config, name, None) is None
    ]:
        raise ValueError(f"the model's config lacks {', '.join(missing)}, which {config.model_type} needs")
    check_settings(config.model_type, config.to_dict())
    for name in ("attention_bias", "tie_word_embeddings"):
        require(name, getattr(config, name, False), False)
    if quantization := settings_of(config):
        scheme_of(quantization)
    check_rope(config)


class Layers:
    def __init__(self, config: Any, dtype: torch.dtype) -> None:
        check_config(config)
        self.config, self.dtype = config, dtype
        self.is_ling: bool = config.model_type == "bailing_hybrid"
        self.hidden: int = config.hidden_size
        self.rotary, self.sharpening = _rotary(config)

    def is_recurrent(self, number: int) -> bool:
        if not self.is_ling:
            return False
        group: int = self.config.layer_group_size
        return (number + 1) % group != 0 and number < int(self.config.num_hidden_layers) // group * group

    def block(self, number: int) -> Block:
        return Block(
            input_layernorm=self.norm(),
            self_attn=self.delta() if self.is_recurrent(number) else self._latent(),
            post_attention_layernorm=self.norm(),
            mlp=self._mlp(self.config.intermediate_size) if self._is_dense(number) else self._moe(number),
        )

    def norm(self, size: int | None = None, eps: float | None = None) -> RMSNorm:
        return RMSNorm(
            weight=self.room(size or self.hidden), variance_epsilon=eps or self.config.rms_norm_eps
        )

    def linear(self, outputs: int, inputs: int | None = None) -> Linear:
        inputs = inputs or self.hidden
        return Linear(weight=self.room(outputs, inputs), bias=None, in_features=inputs, out_features=outputs)

    def room(self, *shape: int, exact: bool = False) -> Tensor:
        """It takes no memory until it is written to."""
        return torch.empty(shape, dtype=torch.float32 if exact else self.dtype)

    def _is_dense(self, number: int) -> bool:
        config = self.config
        kinds = getattr(config, "mlp_layer_types", None) or ["dense"] * config.first_k_dense_replace
        return number < min(len(kinds), config.num_hidden_layers) and kinds[number] == "dense"

    def _latent(self) -> LatentAttention:
        config = self.config
        heads, rank, q_rank = config.num_attention_heads, config.kv_lora_rank, config.q_lora_rank
        plain, turned, value = config.qk_nope_head_dim, config.qk_rope_head_dim, config.v_head_dim
        parts: dict[str, nn.Module] = {
            "kv_a_proj_with_mqa": self.linear(rank + turned),
            "kv_a_layernorm": self.norm(rank, latent_eps(config)),
            "kv_b_proj": self.linear(heads * (plain + value), rank),
            "o_proj": self.linear(self.hidden, heads * value),
            "q_b_proj" if q_rank else "q_proj": self.linear(heads * (plain + turned), q_rank),
        }
        if q_rank:
            parts |= {"q_a_proj": self.linear(q_rank), "q_a_layernorm": self.norm(q_rank, latent_eps(config))}
        parts |= {"g_proj": self.linear(heads)} if self.is_ling else {"indexer": self._indexer()}
        return LatentAttention(
            **parts,
            num_heads=heads,
            kv_lora_rank=rank,
            qk_nope_head_dim=plain,
            qk_rope_head_dim=turned,
            scaling=self.sharpening / math.sqrt(plain + turned),
            rotary=self.rotary,
        )

    def _indexer(self) -> Indexer:
        heads, size = self.config.index_n_heads, self.config.index_head_dim
        return Indexer(
            wq_b=self.linear(heads * size, self.config.q_lora_rank),
            wk=self.linear(size),
            k_norm=nn.LayerNorm(size, LATENT_EPS, dtype=self.dtype).requires_grad_(False),
            weights_proj=self.linear(heads),
            head_dim=size,
            index_topk=self.config.index_topk,
            layout="half",
        )

    def delta(self) -> DeltaAttention:
        config = self.config
        heads, size = config.num_attention_heads, getattr(config, "linear_head_dim", config.head_dim)
        bound, wide = config.kda_lower_bound if config.kda_safe_gate else None, heads * size
        if bound is not None and not bound < 0:
            raise ValueError(f"kda_lower_bound must be negative, not {bound}")
        gate = ForgetGate(
            f_proj=self.linear(wide),
            A_log=self.room(heads, exact=True),
            dt_bias=self.room(wide, exact=True),
            safe_gate=bound is not None,
            lower_bound=bound and float(bound),
        )
        return DeltaAttention(
            **{f"{name}_proj": self.linear(wide) for name in "qkvg"},
            b_proj=self.linear(heads),
            o_proj=self.linear(self.hidden, wide),
            conv1d=Part(weight=self.room(3 * wide, 1, config.short_conv_kernel_size, exact=True)),
            forget_gate=gate,
            o_norm=GatedRMSNorm(weight=self.room(size), variance_epsilon=config.rms_norm_eps),
            num_heads=heads,
            head_dim=size,
        )

    def _mlp(self, inner: int, limit: float = 0) -> MLP:
        gate, up, down = self.linear(inner), self.linear(inner), self.linear(self.hidden, inner)
        return MLP(gate_proj=gate, up_proj=up, down_proj=down, act_fn=SiLU(), limit=limit)

    def _moe(self, number: int) -> MoE:
        config, inner = self.config, self.config.moe_intermediate_size
        count = config.num_experts if self.is_ling else config.n_routed_experts
        shared = config.num_shared_experts if self.is_ling else config.n_shared_experts

        def limit(name: str) -> float:
            return dict(enumerate(getattr(config, f"{name}_swiglu_limit_list", None) or [])).get(number) or 0

        router = Router(
            weight=self.room(count, self.hidden, exact=True),
            e_score_correction_bias=self.room(count, exact=True),
            top_k=config.num_experts_per_tok,
            num_group=config.n_group,
            topk_group=config.topk_group,
            routed_scaling_factor=config.routed_scaling_factor,
            norm_topk_prob=getattr(config, "norm_topk_prob", True),
        )
        gate_up, down = self.room(count, 2 * inner, self.hidden), self.room(count, self.hidden, inner)
        experts = Experts(gate_up_proj=gate_up, down_proj=down, act_fn=SiLU(), limit=limit("expert"))
        return MoE(
            gate=router, experts=experts, shared_experts=self._mlp(shared * inner, limit("share_expert"))
        )


def _rotary(config: Any) -> tuple[Rotary, float]:
    """RoPE, and YaRN's factor on the softmax's scale."""
    given = config.rope_parameters
    gain = sharpening = 1.0
    if given["rope_type"] == "yarn":
        growth = math.log(max(yarn_factor(config), 1)) / 10
        turned, every = (1 + growth * (given.get(name) or 0) for name in ("mscale", "mscale_all_dim"))
        both = given.get("mscale") and given.get("mscale_all_dim")
        gain, sharpening = given.get("attention_factor") or (turned / every if both else 1 + growth), every**2
    return Rotary(frequencies_of(config), float(gain)), sharpening
