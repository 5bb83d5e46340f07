"""Small GGUF files, written from transformers' models by llama.cpp's conventions."""

import re

import gguf
import numpy as np
import torch
import transformers

from models import published

Type = gguf.GGMLQuantizationType
SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": None}
KEYS = {"context_length": 512, "embedding_length": 64, "feed_forward_length": 96, "block_count": 2}
KEYS |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-6}
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e4, "factor": 32.0, "original_max_position_embeddings": 8192}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}

# For each architecture, transformers' settings and the file's.
MODELS = {
    "llama": (
        SIZES
        | {"model_type": "llama", "head_dim": 32, "rope_parameters": LLAMA3, "max_position_embeddings": 16384}
        | {"attention_bias": True, "tie_word_embeddings": True},
        KEYS | {"attention.key_length": 32, "rope.freq_base": 5e4, "context_length": 16384},
    ),
    "granitemoe": (
        SIZES
        | {"model_type": "granitemoe", "num_local_experts": 4, "rope_parameters": ROPE, "logits_scaling": 2.0}
        | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.125},
        KEYS
        | EXPERTS
        | {"rope.freq_base": 500.0, "logit_scale": 2.0, "embedding_scale": 3.0, "residual_scale": 0.5}
        | {"attention.scale": 0.125},
    ),
    "gpt2": (
        {"model_type": "gpt2", "vocab_size": 96, "n_embd": 64, "n_inner": 96, "n_layer": 2, "n_head": 4}
        | {"n_positions": 512, "bos_token_id": None, "eos_token_id": None},
        KEYS | {"attention.layer_norm_epsilon": 1e-5},
    ),
    "bailingmoe3": (
        published.CONFIGS["flash"]
        | {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32, "kv_lora_rank": 64}
        | {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 32, "v_head_dim": 32},
        KEYS
        | {"block_count": 3, "attention.head_count": 3, "attention.head_count_kv": [0, 0, 1]}
        | {"attention.kv_lora_rank": 64, "attention.key_length": 80, "attention.key_length_mla": 48}
        | {"attention.value_length_mla": 32, "rope.dimension_count": 16, "rope.freq_base": 6e6}
        | {"ssm.conv_kernel": 4, "kda.head_dim": 32, "kda.gate_lower_bound": -5.0}
        | {"leading_dense_block_count": 1, "expert_feed_forward_length": 32, "expert_shared_count": 1}
        | {"expert_count": 8, "expert_used_count": 3, "expert_group_count": 4, "expert_group_used_count": 2}
        | {"expert_weights_scale": 2.5, "expert_weights_norm": True, "expert_gating_func": 2}
        | {"swiglu_clamp_exp": [0.0, 0.0, 0.5], "swiglu_clamp_shexp": [0.0, 1.0, 0.75]},
    ),
}

# The first pattern that fits counts.
NAMES = {
    r"model.embed_tokens|transformer.wte": "token_embd",
    r"transformer.wpe": "position_embd",
    r"model.norm|transformer.ln_f": "output_norm",
    r"lm_head": "output",
    r"input_layernorm|ln_1": "attn_norm",
    r"post_attention_layernorm|ln_2": "ffn_norm",
    r"self_attn.([qkv])_proj": r"attn_\1",
    r"self_attn.o_proj|attn.c_proj": "attn_output",
    r"attn.c_attn": "attn_qkv",
    r"mlp.c_fc": "ffn_up",
    r"mlp.c_proj": "ffn_down",
    r"mlp.(gate|up|down)_proj": r"ffn_\1",
    r"mlp.shared_experts.(gate|up|down)_proj": r"ffn_\1_shexp",
    r"\w+.experts.(gate_up|down)_proj": r"ffn_\1_exps.weight",
    r"mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    r"block_sparse_moe.router|mlp.gate": "ffn_gate_inp",
    r"self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    r"self_attn.kv_a_layernorm": "attn_kv_a_norm",
    r"self_attn.kv_b_proj": "attn_kv_b",
    r"self_attn.conv1d": "ssm_conv1d",
    r"self_attn.forget_gate.A_log": "ssm_a",
    r"self_attn.forget_gate.dt_bias": "ssm_dt.bias",
    r"self_attn.forget_gate.f_proj": "ssm_f_a",
    r"self_attn.b_proj": "ssm_beta",
    r"self_attn.g_proj": "ssm_g_a",
    r"self_attn.o_norm": "ssm_norm",
}


def random_model(architecture):
    torch.manual_seed(0)
    settings = MODELS[architecture][0]
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(dict(settings))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for weight in model.state_dict().values():
        weight += torch.randn_like(weight) / 10
    return model


def _views(architecture, model):
    """Each tensor of the file. But for ssm_a, they are views of the model's weights."""
    for key, x in model.state_dict().items():
        if key == "lm_head.weight" and model.config.tie_word_embeddings:
            continue
        layer, rest = re.fullmatch(r"(?:\w+\.\w+\.(\d+)\.)?(.*)", key).groups()
        name = next(re.sub(old, new, rest) for old, new in NAMES.items() if re.match(old, rest))
        pieces = {name: x}
        if name == "ffn_gate_up_exps.weight":
            pieces = dict(zip(["ffn_gate_exps.weight", "ffn_up_exps.weight"], x.chunk(2, 1), strict=True))
        elif name == "ssm_conv1d.weight":
            pieces = {f"ssm_conv1d_{c}.weight": part[None] for c, part in zip("qkv", x.chunk(3), strict=True)}
        elif name == "attn_kv_b.weight":
            keys, values = x.view(3, 64, 64).chunk(2, 1)
            pieces = {"attn_k_b.weight": keys.mT, "attn_v_b.weight": values}
        elif name == "ssm_a":
            pieces = {name: x.exp()[:, None]}
        elif name == "ssm_g_a.weight" and len(x) == 3:
            pieces = {"attn_gate.weight": x}
        elif architecture == "gpt2" and layer and x.ndim == 2:
            pieces = {name: x.T}
        yield from ((f"blk.{layer}.{name}" if layer else name, x) for name, x in pieces.items())


def converted(architecture, model, type_of):
    """Gives {name: (data, type)}, and rounds the model's weights to what that holds."""
    tensors = {}
    for name, x in _views(architecture, model):
        is_matrix = x.ndim > 1 and not re.search("conv1d|ssm_a$|gate_inp|position", name)
        kind = Type[type_of(name)] if is_matrix else Type.F32
        data = gguf.quantize(x.contiguous().numpy(), kind).copy()
        x.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        if architecture in ("llama", "granitemoe") and re.search(r"attn_[qk]\.", name):
            halves = data.reshape(4 if "_q" in name else 2, 2, -1, *data.shape[1:])
            data = np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(data.shape)
        tensors[name] = data, kind
    if architecture == "llama":
        usual = 5e4 ** (-torch.arange(16) / 16)
        tensors["rope_freqs.weight"] = (usual / model.model.rotary_emb.inv_freq).numpy(), Type.F32
    return tensors


def write(path, architecture, tensors, keys=None, vocabulary=None, **options):
    out = gguf.GGUFWriter(path, architecture, **options)
    keys = MODELS[architecture][1] if keys is None else keys
    kinds = {bool: out.add_bool, int: out.add_uint32, float: out.add_float32, str: out.add_string}
    for prefix, values in (architecture, keys), ("tokenizer", vocabulary or {}):
        for key, value in values.items():
            kinds.get(type(value), out.add_array)(f"{prefix}.{key}", value)
    for name, (data, kind) in tensors.items():
        out.add_tensor(name, data, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


QWEN_KEYS = KEYS | EXPERTS | {"embedding_length": 32, "attention.key_length": 8, "full_attention_interval": 2}
QWEN_KEYS |= {"ssm.conv_kernel": 4, "ssm.state_size": 12, "ssm.group_count": 2, "ssm.time_step_rank": 6}
QWEN_KEYS |= {"ssm.inner_size": 96, "rope.dimension_count": 6, "rope.dimension_sections": [1, 1, 1, 0]}
QWEN_KEYS |= {
    "rope.freq_base": 1e4,
    "expert_feed_forward_length": 32,
    "expert_shared_feed_forward_length": 32,
}
QWEN = SIZES | {"hidden_size": 32, "head_dim": 8, "full_attention_interval": 2, "partial_rotary_factor": 0.75}
QWEN |= {"linear_key_head_dim": 12, "linear_num_key_heads": 2}
QWEN |= {"linear_value_head_dim": 16, "linear_num_value_heads": 6}
QWEN |= {"num_experts": 4, "num_experts_per_tok": 2}
QWEN |= {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
QWEN_NAMES = {
    r"post_attention_layernorm": "post_attention_norm",
    r"self_attn.([qk])_norm": r"attn_\1_norm",
    r"linear_attn.in_proj_qkv": "attn_qkv",
    r"linear_attn.in_proj_z": "attn_gate",
    r"linear_attn.in_proj_a": "ssm_alpha",
    r"linear_attn.in_proj_b": "ssm_beta",
    r"linear_attn.A_log": "ssm_a",
    r"linear_attn.dt_bias": "ssm_dt.bias",
    r"linear_attn.(conv1d|norm|out)(_proj)?": r"ssm_\1",
    r"mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    r"mlp.shared_expert.(gate|up|down)_proj": r"ffn_\1_shexp",
}


def _in_turns(x, axis=0, start=0):
    """From three value heads for each of two key heads, to one for each key head three times over."""
    before, values = x.tensor_split([start], axis)
    heads = values.chunk(6, axis)
    return torch.cat([before, *(heads[i] for i in (0, 3, 1, 4, 2, 5))], axis)


def qwen35(architecture):
    """A model, rounded to what its tensors in Q8_0 hold, and those."""
    torch.manual_seed(0)
    kind = "qwen3_5_moe_text" if architecture == "qwen35moe" else "qwen3_5_text"
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **QWEN)
    ).eval()
    tensors = {}
    for key, x in model.state_dict().items():
        x += torch.randn_like(x) / 10
        layer, rest = re.fullmatch(r"(?:\w+\.\w+\.(\d+)\.)?(.*)", key).groups()
        rules = (*QWEN_NAMES.items(), *NAMES.items())
        name = next(re.sub(old, new, rest) for old, new in rules if re.match(old, rest))
        kind = Type.Q8_0 if x.ndim > 1 and not re.search("conv1d|gate_inp", name) else Type.F32
        x.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(x.numpy(), kind), kind)))
        if name.startswith(("attn_qkv", "ssm_conv1d")):
            x = _in_turns(x.squeeze(), start=48)
        elif name.startswith(("attn_gate", "ssm_a", "ssm_beta", "ssm_dt")):
            x = _in_turns(-x.exp() if name == "ssm_a" else x)
        elif name == "ssm_out.weight":  # the columns' blocks differ from the model's, so it is rounded again
            rounded = torch.from_numpy(gguf.dequantize(gguf.quantize(_in_turns(x, 1).numpy(), kind), kind))
            x[:, _in_turns(torch.arange(96))], x = rounded, rounded
        elif name.endswith("norm.weight") and name != "ssm_norm.weight":
            x = x + 1
        pieces = {name: x[0] if "gate_inp_shexp" in name else x}
        if name == "ffn_gate_up_exps.weight":
            pieces = dict(zip(["ffn_gate_exps.weight", "ffn_up_exps.weight"], x.chunk(2, 1), strict=True))
        for own, piece in pieces.items():
            tensors[f"blk.{layer}.{own}" if layer else own] = (
                gguf.quantize(piece.contiguous().numpy(), kind),
                kind,
            )
    return model, tensors
