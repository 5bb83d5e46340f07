"""Models with random weights and real widths, but few layers, few experts and a small vocabulary."""

from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

_DELTA = {"num_hidden_layers": 4, "layer_types": ["linear_attention"] * 3 + ["full_attention"]}
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "Qwen3.5-2B": (
        "qwen3_5_text",
        _DELTA
        | {"hidden_size": 2048, "intermediate_size": 6144, "linear_num_value_heads": 16}
        | {"num_attention_heads": 8, "num_key_value_heads": 2},
    ),
    "Qwen3.5-35B-A3B": ("qwen3_5_moe_text", _DELTA | {"num_experts": 64}),
    "Qwen3-Next": ("qwen3_next", _DELTA | {"num_experts": 64}),
    "Granite-4.0-H-Tiny": (
        "granitemoehybrid",
        {"num_hidden_layers": 5, "layer_types": ["mamba"] * 4 + ["attention"], "hidden_size": 1536}
        | {"num_attention_heads": 12, "num_key_value_heads": 4, "mamba_n_heads": 48, "mamba_d_state": 128}
        | {"intermediate_size": 512, "num_local_experts": 64, "num_experts_per_tok": 6}
        | {"attention_multiplier": 1 / 128},
    ),
    "Nemotron-3-Nano": (
        "nemotron_h",
        {"layers_block_type": ["mamba", "moe", "mamba", "moe", "attention"], "hidden_size": 2688}
        | {"mamba_num_heads": 64, "num_key_value_heads": 2, "n_routed_experts": 32, "num_experts_per_tok": 6}
        | {"moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712},
    ),
    "gpt-oss-20b": ("gpt_oss", {"num_hidden_layers": 2, "num_local_experts": 32}),
    "DeepSeek-V4-Flash": (
        "deepseek_v4",
        {"num_hidden_layers": 2, "n_routed_experts": 24, "mlp_layer_types": ["moe"] * 2}
        | {"layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"]},
    ),
    "GLM-5.3-Flash": (
        "glm5_next_text",
        {"num_hidden_layers": 2, "n_routed_experts": 24, "mlp_layer_types": ["dense", "sparse"]}
        | {"layer_types": ["linear_attention", "indexed_attention"], "indexer_types": ["full"] * 2},
    ),
}


@torch.no_grad()
def random_model(name: str) -> Any:
    kind, settings = SHAPES[name]
    configs: Any = transformers.CONFIG_MAPPING
    config = configs[kind](**settings, vocab_size=8192, pad_token_id=0)
    models: Any = transformers.AutoModelForCausalLM
    if kind == "glm5_next_text":  # its only class has a vision tower
        models = transformers.AutoModelForImageTextToText
        config = configs["glm5_next"](text_config=config, vision_config={"depth": 0})
    with no_init_weights():
        model = models.from_config(config, dtype=torch.bfloat16)
    if kind == "glm5_next_text":
        del model.model.visual
    # It repeats, since drawing all the weights would take minutes.
    noise = torch.randn(2**22 + 1, generator=torch.Generator().manual_seed(0))
    for key, weight in model.named_parameters():
        values = (
            noise / 100 + 1
            if weight.ndim == 1
            else noise * (1 if "embed" in key else weight.shape[-1] ** -0.5)
        )
        values = values.to(weight.dtype)
        for part in weight.view(-1).split(len(values)):
            part.copy_(values[: len(part)])
    return model.eval()
