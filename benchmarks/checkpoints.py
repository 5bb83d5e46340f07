"""Checkpoints with random weights and real widths, but few layers, few experts and a small vocabulary."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers  # type: ignore[import-untyped, unused-ignore]

import tilewright.torch  # noqa: F401 (for Ling's config)
from tilewright.models.decoder import Decoder
from tilewright.models.weights import places_in

VOCABULARY = 8192
SHARED: dict[str, Any] = {"vocab_size": VOCABULARY, "dtype": "bfloat16", "pad_token_id": 0, "eos_token_id": 0}
SHARED |= {"first_k_dense_replace": 1, "routed_scaling_factor": 2.5}
CONFIGS = {
    "deepseek": {
        **SHARED,
        "architectures": ["DeepseekV32ForCausalLM"],
        "model_type": "deepseek_v32",
        "num_hidden_layers": 2,
        "n_routed_experts": 32,
        "index_n_heads": 64,
        "index_head_dim": 128,
        "index_topk": 2048,
        "quantization_config": {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
        },
    },
    "ling": {
        **SHARED,
        "architectures": ["BailingMoeV3ForCausalLM"],
        "model_type": "bailing_hybrid",
        **dict.fromkeys(["num_hidden_layers", "layer_group_size"], 6),
        **dict.fromkeys(["num_experts", "num_attention_heads", "num_key_value_heads"], 32),
        **dict.fromkeys(
            ["no_kda_lora", "kda_safe_gate", "linear_silu", "moe_router_enable_expert_bias"], True
        ),
        "hidden_size": 2560,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "short_conv_kernel_size": 4,
        "kda_lower_bound": -5,
    },
}


def write_checkpoint(directory: Path, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    (directory / "config.json").write_text(json.dumps(settings))
    with torch.device("meta"):
        decoder = Decoder(transformers.AutoConfig.from_pretrained(directory), torch.bfloat16)
    tensors = {}
    for name, place in places_in(decoder):
        x, scale = torch.randn(place.shape), place.shape[-1] ** -0.5
        if x.ndim == 1:
            tensors[name] = x / 100 + name.endswith("weight")
        elif "quantization_config" in settings and ".layers." in name and len(x) >= 128:
            tensors[name] = x.to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = torch.full([-(-size // 128) for size in x.shape], scale)
        else:
            tensors[name] = (x if "embed" in name else x * scale).bfloat16()
    save_file(tensors, directory / "model.safetensors")
    words = Tokenizer(models.WordLevel({f"t{id}": id for id in range(VOCABULARY)}, unk_token="t0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    wrap: Any = transformers.PreTrainedTokenizerFast
    wrap(tokenizer_object=words, eos_token="t0").save_pretrained(directory)
