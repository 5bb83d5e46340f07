"""The architectures that we know, and the settings of theirs that we implement."""

from collections.abc import Mapping
from typing import Any

DEEPSEEK, GLM, KIMI = "DeepseekV32ForCausalLM", "GlmMoeDsaForCausalLM", "KimiLinearForCausalLM"
LING, LING_AS_PUBLISHED = "BailingHybridForCausalLM", "BailingMoeV3ForCausalLM"
ARCHITECTURES = {"deepseek_v32": DEEPSEEK, "glm_moe_dsa": GLM, "kimi_linear": KIMI, "bailing_hybrid": LING}

# transformers reads few of these keys, so with another value it would run a different model without a word.
_ALL: dict[str, object] = {
    "hidden_act": "silu",
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "rope_interleave": True,
    "mlp_bias": False,
    "use_sliding_window": False,
    "moe_layer_freq": 1,
}
_LING_LACKS = (
    "use_bias use_qkv_bias use_kda_lora use_mla_nope use_nGPT scale_router_input value_norm up_proj_norm "
    "mtp_use_kda tie_word_embeddings"
)
_FIXED: dict[str, dict[str, object]] = {
    "deepseek_v32": {"indexer_rope_interleave": False},
    "glm_moe_dsa": {"indexer_rope_interleave": True},
    "kimi_linear": {"mla_use_nope": True, "moe_router_activation_func": "sigmoid"},
    "bailing_hybrid": {
        **dict.fromkeys(_LING_LACKS.split(), False),
        **dict.fromkeys(["no_kda_lora", "moe_router_enable_expert_bias", "use_qk_norm", "linear_silu"], True),
        "score_function": "sigmoid",
        "router_dtype": "fp32",
        "gated_attention_proj_granularity_type": "head_wise",
        "group_norm_size": 1,
    },
}


def unknown_architecture(name: str, advice: str = "") -> ValueError:
    known = f"{DEEPSEEK}, {GLM}, {KIMI} and {LING_AS_PUBLISHED} (in transformers, {LING})"
    return ValueError(f"unknown architecture {name}: Tilewright knows {known}{advice}")


def require(name: str, value: object, *implemented: object) -> None:
    if value not in implemented:
        only = " or ".join(map(repr, implemented))
        raise ValueError(f"{name}={value!r} is not implemented: Tilewright takes only {only}")


def check_settings(model_type: str, settings: Mapping[str, Any]) -> None:
    """Refuses, by name, any that we would not honour. Those that are absent have the usual value."""
    for name, value in (_ALL | _FIXED[model_type]).items():
        require(name, settings.get(name, value), value)
    if model_type != "bailing_hybrid":
        return
    for name in settings.get("architectures") or []:
        if name not in (LING, LING_AS_PUBLISHED):  # Ling 2 has the same model_type
            raise unknown_architecture(name)
    for name, other in [
        ("moe_shared_expert_intermediate_size", "moe_intermediate_size"),
        ("num_key_value_heads", "num_attention_heads"),
        ("num_kv_heads_for_linear_attn", "num_attention_heads"),
        ("rotary_dim", "qk_rope_head_dim"),
    ]:
        if settings.get(name) and other in settings:
            require(name, settings[name], settings[other])


def check_quantization(config: Any) -> None:
    """It stays a dict if transformers does not know the method, and has then loaded the bare values."""
    settings = config if isinstance(config, dict) else config.to_dict()
    method, block = settings.get("quant_method"), settings.get("weight_block_size")
    require("quant_method", getattr(method, "value", method), "fp8")
    require("weight_block_size", block and list(block), [128, 128])
    for name, value in {"activation_scheme": "dynamic", "expert_dtype": "fp8"}.items():
        require(name, settings.get(name, value), value)
