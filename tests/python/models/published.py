"""Small random checkpoints, with the config keys and tensor names that the real ones are published with."""

import json

import torch
from safetensors.torch import save_file

# The models share their sizes, and so their kernels. Some sizes span two FP8 blocks, and none fills its last.
SHARED = {
    "vocab_size": 97,
    "hidden_size": 144,
    "intermediate_size": 136,
    "moe_intermediate_size": 136,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 40,
    "kv_lora_rank": 40,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    "torch_dtype": "bfloat16",
}
ROUTING = {"num_experts_per_tok": 3, "n_group": 4, "norm_topk_prob": True, "topk_method": "noaux_tc"}
DSA = SHARED | ROUTING | {"n_routed_experts": 8, "n_shared_experts": 1, "scoring_func": "sigmoid"}
DSA |= {"index_n_heads": 24, "index_head_dim": 32, "index_topk": 12, "max_position_embeddings": 163840}
YARN = {
    "type": "yarn",
    "factor": 40,
    "original_max_position_embeddings": 4096,
    "beta_fast": 32,
    "beta_slow": 1,
}
LING = {
    **SHARED,
    **ROUTING,
    "architectures": ["BailingMoeV3ForCausalLM"],
    "model_type": "bailing_hybrid",
    "auto_map": {
        "AutoConfig": "configuration_bailing_moe_v3.BailingMoeV3Config",
        "AutoModelForCausalLM": "modeling_bailing_moe_v3.BailingMoeV3ForCausalLM",
    },
    "layer_group_size": 3,
    "num_experts": 8,
    "num_shared_experts": 1,
    "moe_shared_expert_intermediate_size": 136,
    "max_position_embeddings": 131072,
    "head_dim": 48,
    "qk_head_dim": 48,
    "rope_theta": 6000000,
    "rope_interleave": True,
    "rope_scaling": None,
    "rotary_dim": 16,
    "partial_rotary_factor": 0.5,
    "short_conv_kernel_size": 4,
    "kda_lower_bound": -5,
    "gated_attention_proj_granularity_type": "head_wise",
    "score_function": "sigmoid",
    "router_dtype": "fp32",
    "group_norm_size": 1,
    "num_kv_heads_for_linear_attn": 0,
    **dict.fromkeys(["no_kda_lora", "kda_safe_gate", "moe_router_enable_expert_bias"], True),
    **dict.fromkeys(["use_qk_norm", "linear_silu"], True),
    **dict.fromkeys(["use_bias", "use_qkv_bias", "use_kda_lora", "mtp_use_kda", "use_mla_nope"], False),
    **dict.fromkeys(["use_nGPT", "scale_router_input", "value_norm", "up_proj_norm"], False),
}
CONFIGS = {
    "deepseek": {
        **DSA,
        "architectures": ["DeepseekV32ForCausalLM"],
        "model_type": "deepseek_v32",
        "rope_theta": 10000,
        "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "glm": {
        **DSA,
        "architectures": ["GlmMoeDsaForCausalLM"],
        "model_type": "glm_moe_dsa",
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
        "indexer_types": ["full", "shared", "full"],
        "indexer_rope_interleave": True,
    },
    "kimi": {
        **SHARED,
        "architectures": ["KimiLinearForCausalLM"],
        "model_type": "kimi_linear",
        "q_lora_rank": None,
        "rms_norm_eps": 1e-5,
        "mla_use_nope": True,
        "num_experts": 8,
        "num_experts_per_token": 3,
        "num_expert_group": 4,
        "num_shared_experts": 1,
        "moe_renormalize": True,
        "moe_router_activation_func": "sigmoid",
        "linear_attn_config": {
            "kda_layers": [1, 3],
            "full_attn_layers": [2],
            "head_dim": 48,
            "num_heads": 3,
            "short_conv_kernel_size": 4,
        },
    },
    "flash": {
        **LING,
        "q_lora_rank": None,
        "num_nextn_predict_layers": 1,
        "expert_swiglu_limit_list": [0, 0, 0.5],
        "share_expert_swiglu_limit_list": [0, 1, 0.75],
    },
    "tiny": LING | {"num_nextn_predict_layers": 0, "expert_swiglu_limit_list": None},
}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def is_kda(config, layer):
    if "linear_attn_config" in config:
        return layer + 1 in config["linear_attn_config"]["kda_layers"]
    group = config.get("layer_group_size", 1)
    return (layer + 1) % group != 0 and layer < config["num_hidden_layers"] // group * group


def attention_shapes(config, layer):
    d, heads, ling = config["hidden_size"], config["num_attention_heads"], "layer_group_size" in config
    if is_kda(config, layer):
        size = config.get("linear_attn_config", config)["head_dim"]
        wide = heads * size
        shapes = {"b_proj": (heads, d), "o_norm": (size,), "o_proj": (d, wide), "dt_bias": (wide,)}
        shapes["A_log"] = (heads,) if ling else (1, 1, heads, 1)
        for x in "qkv":
            shapes |= {f"{x}_proj": (wide, d), f"{x}_conv1d": (wide, 1, 4)}
        for x in "fg":
            shapes |= (
                {f"{x}_proj": (wide, d)} if ling else {f"{x}_a_proj": (size, d), f"{x}_b_proj": (wide, size)}
            )
        return shapes
    plain, turned, v = (config[f"{x}_head_dim"] for x in ("qk_nope", "qk_rope", "v"))
    q, q_rank, rank = heads * (plain + turned), config["q_lora_rank"], config["kv_lora_rank"]
    shapes = {"q_proj": (q, d)}
    if q_rank:
        shapes = {"q_a_proj": (q_rank, d), "q_a_layernorm": (q_rank,), "q_b_proj": (q, q_rank)}
    shapes |= {"kv_a_proj_with_mqa": (rank + turned, d), "kv_a_layernorm": (rank,)}
    shapes |= {"kv_b_proj": (heads * (plain + v), rank), "dense" if ling else "o_proj": (d, heads * v)}
    if ling:
        shapes["g_proj"] = (heads, d)
    if "index_topk" in config and (config.get("indexer_types") or ["full"] * 9)[layer] == "full":
        count, size = config["index_n_heads"], config["index_head_dim"]
        shapes |= {"indexer.wq_b": (count * size, q_rank), "indexer.wk": (size, d)}
        shapes |= {
            "indexer.k_norm": (size,),
            "indexer.k_norm.bias": (size,),
            "indexer.weights_proj": (count, d),
        }
    return shapes


def feed_forward_shapes(config, layer):
    d, kimi = config["hidden_size"], "linear_attn_config" in config

    def mlp(prefix, inner, names=("gate_proj", "up_proj", "down_proj")):
        return dict(
            zip([f"{prefix}.{name}" for name in names], [(inner, d), (inner, d), (d, inner)], strict=True)
        )

    if layer < config["first_k_dense_replace"]:
        return mlp("mlp", config["intermediate_size"])
    moe, inner = "block_sparse_moe" if kimi else "mlp", config["moe_intermediate_size"]
    count = config.get("num_experts") or config["n_routed_experts"]
    bias = "expert_bias" if "layer_group_size" in config else "e_score_correction_bias"
    shapes = {f"{moe}.gate": (count, d), f"{moe}.gate.{bias}": (count,)} | mlp(f"{moe}.shared_experts", inner)
    for e in range(count):
        shapes |= mlp(f"{moe}.experts.{e}", inner, *[("w1", "w3", "w2")] * kimi)
    return shapes


def all_shapes(config):
    d, vocabulary, ling = config["hidden_size"], config["vocab_size"], "layer_group_size" in config
    embedding, attention = ("word_embeddings", "attention") if ling else ("embed_tokens", "self_attn")
    shapes = {f"model.{embedding}": (vocabulary, d), "model.norm": (d,), "lm_head": (vocabulary, d)}
    for layer in range(config["num_hidden_layers"] + config.get("num_nextn_predict_layers", 0)):
        own = {f"{attention}.{name}": shape for name, shape in attention_shapes(config, layer).items()}
        own |= feed_forward_shapes(config, layer) | {
            "input_layernorm": (d,),
            "post_attention_layernorm": (d,),
        }
        if layer == config["num_hidden_layers"]:
            own |= {"enorm": (d,), "hnorm": (d,), "eh_proj": (d, 2 * d), "final_layernorm": (d,)}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    return {name if name.endswith(("bias", "A_log")) else f"{name}.weight": s for name, s in shapes.items()}


def random_tensors(config):
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, shape in all_shapes(config).items():
        x = torch.randn(shape, generator=generator)
        if name.endswith(("_bias", "A_log")):
            tensors[name] = x / (8 if ".gate." in name else 2) - (2 if "dt_bias" in name else 0)
        elif len(shape) == 1:
            tensors[name] = (x / 4 + name.endswith("weight")).bfloat16()
        elif "quantization_config" in config and is_quantized(name, shape):
            scale = torch.randn([-(-size // 128) for size in shape], generator=generator).div(3).exp()
            tensors[name] = (64 * x).clamp(-448, 448).to(torch.float8_e4m3fn)
            is_power = config["quantization_config"].get("scale_fmt") == "ue8m0"
            scale = scale / (64 * shape[-1] ** 0.5)
            tensors[f"{name}_scale_inv"] = scale.to(torch.float8_e8m0fnu) if is_power else scale
        else:
            tensors[name] = (x if "embed" in name else x / shape[-1] ** 0.5).bfloat16()
    return tensors


def is_quantized(name, shape):
    """Some projections are left out, and the config does not say which."""
    return ".layers." in name and len(shape) == 2 and shape[0] > 24 and ".f_proj" not in name


def write(directory, config, tensors=None):
    """Saves the checkpoint in three shards, and returns its tensors."""
    tensors = tensors or random_tensors(config)
    directory.mkdir(exist_ok=True)
    shards = {name: f"model-{i % 3 + 1:05}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file(
            {k: v for k, v in tensors.items() if shards[k] == shard}, directory / shard, {"format": "pt"}
        )
    (directory / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": shards})
    )
    (directory / "config.json").write_text(json.dumps(config))
    for entry in config.get("auto_map", {}).values():
        (directory / f"{entry.split('.')[0]}.py").write_text("raise AssertionError('remote code ran')\n")
    return tensors
