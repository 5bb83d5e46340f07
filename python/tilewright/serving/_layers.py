"""Our layers, with room for their weights, from an engine's config object.

The engines pin releases of transformers that `accelerate` does not take, so its models cannot be the source.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.torch.models._block import Block
from tilewright.torch.models._delta import DeltaAttention, ForgetGate
from tilewright.torch.models._feed_forward import MLP, Experts, MoE, Router
from tilewright.torch.models._latent import Indexer, LatentAttention, Rotary
from tilewright.torch.models._modules import Linear, RMSNorm
from tilewright.torch.models._settings import check_quantization, check_settings, require

_LATENT_EPS = 1e-6  # of the norms inside attention, whatever the config says


def check_config(config: Any) -> None:
    """Refuses, by name, a setting that the layers would not honour."""
    check_settings(config.model_type, config.to_dict())
    for name in ("attention_bias", "tie_word_embeddings"):
        require(name, getattr(config, name, False), False)
    if quantization := getattr(config, "quantization_config", None):
        check_quantization(quantization)
    require("rope_type", config.rope_parameters["rope_type"], "default", "yarn")
    require("truncate", config.rope_parameters.get("truncate", True), True)


def holder(**members: nn.Module | Tensor) -> nn.Module:
    module = nn.Module()
    for name, member in members.items():
        weight = isinstance(member, Tensor)
        setattr(module, name, nn.Parameter(member, requires_grad=False) if weight else member)  # type: ignore[arg-type]
    return module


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
        dense = number < min(self.config.first_k_dense_replace, self.config.num_hidden_layers)
        parts = holder(
            input_layernorm=self.norm(),
            self_attn=self.delta() if self.is_recurrent(number) else self._latent(),
            post_attention_layernorm=self.norm(),
            mlp=self._mlp(self.config.intermediate_size) if dense else self._moe(number),
        )
        return Block(parts)

    def norm(self, size: int | None = None, eps: float | None = None) -> RMSNorm:
        return RMSNorm(holder(weight=self.room(size or self.hidden)), eps or self.config.rms_norm_eps)

    def linear(self, outputs: int, inputs: int | None = None) -> Linear:
        source = holder(weight=self.room(outputs, inputs or self.hidden))
        source.register_parameter("bias", None)
        return Linear(source)

    def room(self, *shape: int, exact: bool = False) -> Tensor:
        """It takes no memory until it is written to."""
        return torch.empty(shape, dtype=torch.float32 if exact else self.dtype)

    def _latent(self) -> LatentAttention:
        config = self.config
        heads, rank, q_rank = config.num_attention_heads, config.kv_lora_rank, config.q_lora_rank
        plain, turned, value = config.qk_nope_head_dim, config.qk_rope_head_dim, config.v_head_dim
        parts: dict[str, nn.Module] = {
            "kv_a_proj_with_mqa": self.linear(rank + turned),
            "kv_a_layernorm": self.norm(rank, _LATENT_EPS),
            "kv_b_proj": self.linear(heads * (plain + value), rank),
            "o_proj": self.linear(self.hidden, heads * value),
            "q_b_proj" if q_rank else "q_proj": self.linear(heads * (plain + turned), q_rank),
        }
        if q_rank:
            parts |= {"q_a_proj": self.linear(q_rank), "q_a_layernorm": self.norm(q_rank, _LATENT_EPS)}
        parts |= {"g_proj": self.linear(heads)} if self.is_ling else {"indexer": self._indexer()}
        scale = self.sharpening / math.sqrt(plain + turned)
        return LatentAttention(
            holder(**parts), heads=heads, scale=scale, rotary=self.rotary, sparse=not self.is_ling
        )

    def _indexer(self) -> Indexer:
        heads, size = self.config.index_n_heads, self.config.index_head_dim
        parts = holder(
            wq_b=self.linear(heads * size, self.config.q_lora_rank),
            wk=self.linear(size),
            k_norm=nn.LayerNorm(size, _LATENT_EPS, dtype=self.dtype).requires_grad_(False),
            weights_proj=self.linear(heads),
        )
        return Indexer(parts, topk=self.config.index_topk, rotary=self.rotary, layout="half")

    def delta(self) -> DeltaAttention:
        config = self.config
        heads, size = config.num_attention_heads, getattr(config, "linear_head_dim", config.head_dim)
        bound, wide = config.kda_lower_bound if config.kda_safe_gate else None, heads * size
        if bound is not None and not bound < 0:
            raise ValueError(f"kda_lower_bound must be negative, not {bound}")
        gate = holder(
            f_proj=self.linear(wide), A_log=self.room(heads, exact=True), dt_bias=self.room(wide, exact=True)
        )
        parts = holder(
            **{f"{name}_proj": self.linear(wide) for name in "qkvg"},
            b_proj=self.linear(heads),
            o_proj=self.linear(self.hidden, wide),
            conv1d=holder(weight=self.room(3 * wide, 1, config.short_conv_kernel_size, exact=True)),
            forget_gate=ForgetGate(gate),
            o_norm=self.norm(size),
        )
        return DeltaAttention(parts, lower_bound=bound and float(bound))

    def _mlp(self, inner: int, limit: float = 0) -> MLP:
        down = self.linear(self.hidden, inner)
        return MLP(holder(gate_proj=self.linear(inner), up_proj=self.linear(inner), down_proj=down), limit)

    def _moe(self, number: int) -> MoE:
        config, inner = self.config, self.config.moe_intermediate_size
        count = config.num_experts if self.is_ling else config.n_routed_experts
        shared = config.num_shared_experts if self.is_ling else config.n_shared_experts

        def limit(name: str) -> float:
            return dict(enumerate(getattr(config, f"{name}_swiglu_limit_list", None) or [])).get(number) or 0

        logits, bias = self.room(count, self.hidden, exact=True), self.room(count, exact=True)
        router = Router(
            holder(weight=logits, e_score_correction_bias=bias),
            topk=config.num_experts_per_tok,
            groups=config.n_group,
            topk_groups=config.topk_group,
            scale=config.routed_scaling_factor,
            normalize=getattr(config, "norm_topk_prob", True),
        )
        gate_up, down = self.room(count, 2 * inner, self.hidden), self.room(count, self.hidden, inner)
        experts = Experts(holder(gate_up_proj=gate_up, down_proj=down), limit("expert"))
        beside = self._mlp(shared * inner, limit("share_expert"))
        return MoE(holder(gate=router, experts=experts, shared_experts=beside))


def _rotary(config: Any) -> tuple[Rotary, float]:
    """RoPE, and YaRN's factor on the softmax's scale."""
    given = config.rope_parameters
    yarn: dict[str, Any] = {}
    gain = sharpening = 1.0
    if given["rope_type"] == "yarn":
        length = given["original_max_position_embeddings"]
        factor = given["factor"] or config.max_position_embeddings / length
        yarn = {name: given[name] for name in ("beta_fast", "beta_slow") if given.get(name)}
        yarn |= {"factor": factor, "original_length": length}
        growth = math.log(max(factor, 1)) / 10
        turned, every = (1 + growth * (given.get(name) or 0) for name in ("mscale", "mscale_all_dim"))
        both = given.get("mscale") and given.get("mscale_all_dim")
        gain, sharpening = given.get("attention_factor") or (turned / every if both else 1 + growth), every**2
    frequencies = tw.ops.rope_frequencies.interpret(config.qk_rope_head_dim, given["rope_theta"], **yarn)
    return Rotary(torch.from_numpy(frequencies), float(gain)), sharpening
