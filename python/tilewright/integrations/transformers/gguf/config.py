"""From a GGUF file's metadata to a config.

transformers' tables give the start. They leave much at the defaults of one checkpoint, such as the size of a
head or of an expert and the scaling of positions, so the rest is filled in here.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.integrations.gguf import GGUF_CONFIG_ARCHS, get_gguf_config

from tilewright.integrations.transformers.gguf.file import File
from tilewright.models.settings import require

Settings = dict[str, Any]
_SPARE_SIZE = 1 << 14  # a size that the model does not use may exceed the axes of a small file's tensors

# transformers' model_type, by GGUF's architecture.
MODEL_TYPES = {
    **{
        name: name for name in ("bloom", "falcon", "gemma2", "gpt2", "granite", "granitemoe", "lfm2", "llama")
    },
    **{name: name for name in ("mamba", "nemotron", "phi3", "qwen2", "qwen3", "stablelm", "starcoder2")},
    "bailingmoe3": "bailing_hybrid",
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gpt-oss": "gpt_oss",
    "minimax-m2": "minimax_m2",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
    "qwen35": "qwen3_5_text",
    "qwen35moe": "qwen3_5_moe_text",
}


def config_of(file: File) -> Any:
    if file.architecture not in MODEL_TYPES:
        known = ", ".join(sorted(MODEL_TYPES))
        raise ValueError(
            f"{file.name} has the unknown architecture {file.architecture!r}: Tilewright knows {known}"
        )
    if "token_embd.weight" not in file.tensors:
        raise ValueError(f"{file.name} lacks the tensor token_embd.weight")
    _check_sizes(file)
    require(f"{file.architecture}.attention.causal", file.get("attention.causal", True), True)
    kind = MODEL_TYPES[file.architecture]
    settings = _mapped(file, kind) | {
        "model_type": kind,
        "vocab_size": file.tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": file.metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": file.metadata.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": file.metadata.get("tokenizer.ggml.padding_token_id"),
    }
    if complete := _OWN.get(file.architecture):
        settings |= complete(file)
    return transformers.CONFIG_MAPPING[kind].from_dict(settings)


def _check_sizes(file: File) -> None:
    """A model is built before it is compared with the tensors, so a damaged size could fill the memory."""
    longest = max(_SPARE_SIZE, *(max(stored.shape) for stored in file.tensors.values()))
    for key, value in file.metadata.items():
        if key.startswith(f"{file.architecture}.") and re.search("_(count|length|size|rank|dim|kernel)", key):
            is_free = (
                key.endswith(("context_length", "vocab_size")) and "position_embd.weight" not in file.tensors
            )
            most = len(file.tensors) if key.endswith(".block_count") else 2**32 if is_free else longest
            file.check_range(key, value if isinstance(value, list) else [value], most)


def _mapped(file: File, kind: str) -> Settings:
    if file.architecture in GGUF_CONFIG_ARCHS:
        metadata = {"tokenizer.ggml.tokens": 0} | file.metadata
        try:
            settings: Settings = get_gguf_config(metadata, tuple(file.tensors))
        except KeyError as error:
            raise ValueError(f"{file.name} lacks the setting {error.args[0]}") from error
        return settings | {"rope_parameters": settings["rope_parameters"] | _scaling(file)}
    tables: dict[str, Any] = GGUF_CONFIG_MAPPING
    table = tables.get(kind.removesuffix("_text"), tables["qwen2"])
    settings = _given(file, **{name: key for key, name in table.items() if name})
    settings |= _needed(file, **{table[key]: key for key in ("block_count", "embedding_length")})
    if "num_key_value_heads" in table.values():
        settings.setdefault("num_key_value_heads", file["attention.head_count"])
    if hasattr(transformers.CONFIG_MAPPING[kind], "rope_parameters"):
        settings.pop("rope_theta", None)
        settings["rope_parameters"] = _rope(file)
        settings |= _given(file, head_dim="attention.key_length") if kind != "falcon" else {}
    defaults: dict[str, Any] = GGUF_CONFIG_DEFAULTS_MAPPING
    return {**defaults.get(kind, {}), **settings}


def _given(file: File, **keys: str) -> Settings:
    return {name: file.get(key) for name, key in keys.items() if file.get(key) is not None}


def _needed(file: File, **keys: str) -> Settings:
    return {name: file[key] for name, key in keys.items()}


def _head_size(file: File) -> int:
    return int(file.get("attention.key_length") or file["embedding_length"] // file["attention.head_count"])


def _rope(file: File) -> Settings:
    rope = {"rope_type": "default", "rope_theta": file.get("rope.freq_base", 10000.0)}
    if file.architecture in ("minimax-m2", "nemotron", "phi3", "stablelm"):
        rope["partial_rotary_factor"] = file["rope.dimension_count"] / _head_size(file)
    return rope | _scaling(file)


def _scaling(file: File) -> Settings:
    if "rope_factors_long.weight" in file.tensors:
        factors = {
            f"{x}_factor": file.tensors[f"rope_factors_{x}.weight"].values().tolist()
            for x in ("long", "short")
        }
        original = file["rope.scaling.original_context_length"]
        return _longrope(file, original, file.get("rope.scaling.attn_factor", 1.0)) | factors
    if "rope_freqs.weight" in file.tensors and file.architecture != "gemma4":
        return _divided_frequencies(file)
    factor = file.get("rope.scaling.factor") or file.get("rope.scale_linear")
    kind = file.get("rope.scaling.type", "linear" if factor else "none")
    require(f"{file.architecture}.rope.scaling.type", kind, "none", "linear", "yarn")
    if kind == "none" or not factor:
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    original = file.get("rope.scaling.original_context_length") or file["context_length"]
    keys = {name: f"rope.scaling.yarn_{name}" for name in ("beta_fast", "beta_slow", "truncate")}
    yarn = {"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}
    yarn["truncate"] = file.architecture != "gpt-oss"
    return yarn | _given(file, attention_factor="rope.scaling.yarn_attn_factor", **keys)


def _longrope(file: File, original: int, attention_factor: float) -> Settings:
    return {
        "rope_type": "longrope",
        "factor": file["context_length"] / original,
        "original_max_position_embeddings": original,
        "attention_factor": attention_factor,
    }


def _divided_frequencies(file: File) -> Settings:
    """The file has only a divisor for each frequency. Those of Llama 3.1 and later follow from a formula."""
    divisors = file.tensors["rope_freqs.weight"].values()
    factor, count = float(divisors.max()), len(divisors)
    turns = 8192 / (2 * math.pi) * file.get("rope.freq_base", 10000.0) ** (-torch.arange(count) / count)
    kept = ((turns - 1) / 3).clamp(0, 1)
    if torch.allclose(1 / divisors, kept + (1 - kept) / factor, rtol=1e-4):
        bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
        return {"rope_type": "llama3", "factor": factor, **bands}
    both = dict.fromkeys(["short_factor", "long_factor"], divisors.tolist())
    return _longrope(file, file["context_length"], 1.0) | both


def _llama(file: File) -> Settings:
    return {"attention_bias": bool(file.find("attn_q.bias")), "mlp_bias": bool(file.find("ffn_up.bias"))}


def _granite(file: File) -> Settings:
    return _llama(file) | {
        "attention_multiplier": file.get("attention.scale") or _head_size(file) ** -0.5,
        **_given(file, embedding_multiplier="embedding_scale", residual_multiplier="residual_scale"),
        **_given(file, logits_scaling="logit_scale"),
    }


def _granite_moe(file: File) -> Settings:
    return _granite(file) | _needed(
        file, num_local_experts="expert_count", num_experts_per_tok="expert_used_count"
    )


def _rows(file: File, name: str) -> int:
    if not (stored := file.find(f"{name}.weight")):
        raise ValueError(f"{file.name} lacks the tensors {name}.weight")
    return stored.shape[-2]


def _qwen_moe(file: File) -> Settings:
    sizes = {"moe_intermediate_size": file.get("expert_feed_forward_length") or _rows(file, "ffn_up_exps")}
    if file.architecture == "qwen2moe":
        sizes["shared_expert_intermediate_size"] = _rows(file, "ffn_up_shexp")
    return sizes


def _falcon(file: File) -> Settings:
    norms, groups = 2 if file.find("attn_norm_2.weight") else 1, file["attention.head_count_kv"]
    return {
        "num_kv_heads": groups,
        "new_decoder_architecture": groups > 1 or norms > 1,
        "num_ln_in_parallel_attn": norms,
        **_needed(
            file, layer_norm_epsilon="attention.layer_norm_epsilon", ffn_hidden_size="feed_forward_length"
        ),
    }


def _stablelm(file: File) -> Settings:
    return {
        "use_qkv_bias": bool(file.find("attn_q.bias")),
        "use_parallel_residual": not file.find("ffn_norm.weight"),
    }


def _phi3(file: File) -> Settings:
    return {
        "sliding_window": file.get("attention.sliding_window") or None,
        **_given(file, original_max_position_embeddings="rope.scaling.original_context_length"),
    }


def _mamba(file: File) -> Settings:
    require("mamba.ssm.dt_b_c_rms", file.get("ssm.dt_b_c_rms", False), False)
    return {"expand": file["ssm.inner_size"] // file["embedding_length"]}


def _minimax(file: File) -> Settings:
    require("minimax-m2.expert_gating_func", file.get("expert_gating_func", 2), 2)  # the sigmoid
    return {"scoring_func": "sigmoid"}


def _gemma(file: File) -> Settings:
    """The files do not give the scale of the scores. Only the models of 27B have an unusual one."""
    is_27b = file["block_count"] == {"gemma2": 46, "gemma3": 62}[file.architecture]
    scalar = file["embedding_length"] // file["attention.head_count"] if is_27b else _head_size(file)
    settings = {"query_pre_attn_scalar": scalar} | _given(
        file,
        attn_logit_softcapping="attn_logit_softcapping",
        final_logit_softcapping="final_logit_softcapping",
    )
    if file.architecture == "gemma3":
        settings["rope_parameters"] = {"full_attention": _rope(file), "sliding_attention": _local_rope(file)}
        if not file.get("attention.sliding_window"):
            settings["layer_types"] = ["full_attention"] * file["block_count"]
    return settings


def _local_rope(file: File) -> Settings:
    return {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa", 10000.0)}


def _gemma4(file: File) -> Settings:
    is_local = file["attention.sliding_window_pattern"]
    widths, groups = (_each_layer(file, key) for key in ("feed_forward_length", "attention.head_count_kv"))
    full, turning = is_local.index(False), file.tensors["rope_freqs.weight"].values() == 1
    rope = {"rope_type": "proportional", "partial_rotary_factor": float(turning.float().mean())}
    return {
        "layer_types": ["sliding_attention" if local else "full_attention" for local in is_local],
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] != widths[0],
        "num_key_value_heads": groups[0],
        "num_global_key_value_heads": groups[full],
        "attention_k_eq_v": f"blk.{full}.attn_v.weight" not in file.tensors,
        "vocab_size_per_layer_input": file.tensors["token_embd.weight"].shape[0],
        "hidden_size_per_layer_input": file.get("embedding_length_per_layer_input", 0),
        "enable_moe_block": bool(file.get("expert_count")),
        "rope_parameters": {"full_attention": _rope(file) | rope, "sliding_attention": _local_rope(file)},
        **_needed(file, head_dim="attention.key_length_swa"),
        **_given(file, num_kv_shared_layers="attention.shared_kv_layers", num_experts="expert_count"),
        **_given(file, top_k_experts="expert_used_count", moe_intermediate_size="expert_feed_forward_length"),
        **_given(file, final_logit_softcapping="final_logit_softcapping"),
    }


def _each_layer(file: File, key: str, default: object = None) -> list[Any]:
    value = file[key] if default is None else file.get(key, default)
    return value if isinstance(value, list) else [value] * file["block_count"]


def _ling(file: File) -> Settings:
    require("bailingmoe3.expert_gating_func", file.get("expert_gating_func", 2), 2)  # the sigmoid
    require("bailingmoe3.rope.dimension_sections", file.get("rope.dimension_sections"), None)
    # Some converters count a layer for multi-token prediction that they leave out.
    extra = file.get("nextn_predict_layers", 0) if file.find("nextn.eh_proj.weight") else 0
    layers, query_norm = file["block_count"] - extra, file.find("attn_q_a_norm.weight")
    groups = _each_layer(file, "attention.head_count_kv")[:layers]
    return {
        "num_hidden_layers": layers,
        "num_nextn_predict_layers": 0,
        "layer_types": ["full_attention" if count else "linear_attention" for count in groups],
        "q_lora_rank": query_norm.shape[0] if query_norm else None,
        "qk_nope_head_dim": file["attention.key_length_mla"] - file["rope.dimension_count"],
        "kda_safe_gate": file.get("kda.safe_gate", True),
        "expert_swiglu_limit_list": _each_layer(file, "swiglu_clamp_exp", 0)[:layers],
        "share_expert_swiglu_limit_list": _each_layer(file, "swiglu_clamp_shexp", 0)[:layers],
        **_needed(
            file,
            num_key_value_heads="attention.head_count",
            head_dim="kda.head_dim",
            kda_lower_bound="kda.gate_lower_bound",
            short_conv_kernel_size="ssm.conv_kernel",
            kv_lora_rank="attention.kv_lora_rank",
            qk_rope_head_dim="rope.dimension_count",
            v_head_dim="attention.value_length_mla",
            first_k_dense_replace="leading_dense_block_count",
            moe_intermediate_size="expert_feed_forward_length",
            num_experts="expert_count",
            num_experts_per_tok="expert_used_count",
            num_shared_experts="expert_shared_count",
            n_group="expert_group_count",
            topk_group="expert_group_used_count",
            routed_scaling_factor="expert_weights_scale",
            norm_topk_prob="expert_weights_norm",
        ),
    }


_OWN: dict[str, Callable[[File], Settings]] = {
    "bailingmoe3": _ling,
    "falcon": _falcon,
    "gemma2": _gemma,
    "gemma3": _gemma,
    "gemma4": _gemma4,
    "gpt-oss": lambda file: _needed(file, sliding_window="attention.sliding_window"),
    "gpt2": lambda file: _needed(file, n_positions="context_length", n_inner="feed_forward_length"),
    "granite": _granite,
    "granitemoe": _granite_moe,
    "llama": _llama,
    "mamba": _mamba,
    "minimax-m2": _minimax,
    "nemotron": lambda file: _needed(file, norm_eps="attention.layer_norm_epsilon"),
    "phi3": _phi3,
    "qwen2moe": _qwen_moe,
    "qwen3moe": _qwen_moe,
    "stablelm": _stablelm,
    "starcoder2": lambda file: {"sliding_window": file.get("attention.sliding_window")},
}
