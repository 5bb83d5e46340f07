"""The architectures that we know, and the settings of theirs that we implement."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

DEEPSEEK, GLM, KIMI = "DeepseekV32ForCausalLM", "GlmMoeDsaForCausalLM", "KimiLinearForCausalLM"
LING, LING_AS_PUBLISHED = "BailingHybridForCausalLM", "BailingMoeV3ForCausalLM"
ARCHITECTURES = {"deepseek_v32": DEEPSEEK, "glm_moe_dsa": GLM, "kimi_linear": KIMI, "bailing_hybrid": LING}

LATENT_EPS = 1e-6  # what transformers gives the norms within attention, whatever the config says

# transformers reads few of these keys, so with another value it would run a different model without a word.
_ALL: dict[str, object] = {
    "hidden_act": "silu",
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "rope_interleave": True,
    "mlp_bias": False,
    "use_sliding_window": False,
    "moe_layer_freq": 1,
    "is_causal": True,
}
# What related models add, and the engines would honour. Each may be absent, null, false or zero.
_UNUSED = "llama_4_scaling swiglu_limit"
_ABSENT = {
    "deepseek_v32": _UNUSED,
    "glm_moe_dsa": _UNUSED,
    "kimi_linear": f"{_UNUSED} mla_use_output_gate dsa_config attn_res_block_size latent_moe_use_norm "
    "routed_expert_hidden_size use_full_rank_gate gate_lower_bound",
    "bailing_hybrid": f"{_UNUSED} norm_head norm_softmax",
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


@contextmanager
def interpreting(subject: str) -> Iterator[None]:
    """For code that trusts a file's values: whatever it trips over is a ValueError about `subject`."""
    try:
        yield
    except (OSError, ImportError, MemoryError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's
            raise
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if type(error) is ValueError and frame.f_globals.get("__name__", "").startswith("tilewright."):
            raise  # our own refusal
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise ValueError(f"{subject} has a value that is missing or wrong: {cause}") from error


def check_settings(model_type: str, settings: Mapping[str, Any]) -> None:
    """Refuses, by name, any that we would not honour. Those that are absent have the usual value."""
    for name, value in (_ALL | _FIXED[model_type]).items():
        require(name, settings.get(name, value), value)
    nested = {**settings, **(settings.get("linear_attn_config") or {})}
    for name in _ABSENT[model_type].split():
        require(name, nested.get(name) or None, None)
    if model_type == "deepseek_v32":
        _check_deepseek(settings)
    elif model_type == "kimi_linear" and (settings.get("num_expert_group") or 1) > 1:
        require("use_grouped_topk", settings.get("use_grouped_topk", True), True)
    elif model_type == "bailing_hybrid":
        _check_ling(settings)


def latent_eps(config: Any) -> float:
    """Of q_a_layernorm and kv_a_layernorm. Kimi's own code gives them the default, as transformers does."""
    return LATENT_EPS if config.model_type == "kimi_linear" else float(config.rms_norm_eps)


def _check_deepseek(settings: Mapping[str, Any]) -> None:
    """transformers lets only GLM's layers share an indexer."""
    require("index_topk_freq", settings.get("index_topk_freq") or 1, 1)
    for name in ("index_topk_pattern", "indexer_types"):
        if not set(settings.get(name) or ()) <= {"F", "full"}:
            require(name, settings[name], None)


def _check_ling(settings: Mapping[str, Any]) -> None:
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
