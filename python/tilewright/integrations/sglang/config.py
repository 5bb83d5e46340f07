"""The server's options: those that we refuse, and those that we choose."""

import os
from typing import Any

from sglang.srt.configs.model_config import ModelConfig

from tilewright.integrations.sglang import BACKEND
from tilewright.models.layers import check_config
from tilewright.models.sequences import PAGE
from tilewright.models.settings import DEEPSEEK, LING_AS_PUBLISHED, require

_SWITCHES = (
    "is_embedding enable_lora enable_torch_compile enable_deterministic_inference enable_fp32_lm_head "
    "enable_hierarchical_cache enable_lmcache enable_hisparse enable_unified_memory "
    "enable_page_major_kv_layout enable_int8_mamba_checkpoint enable_linear_replayssm "
    "enable_flexkv enable_unified_cache_external_linker enable_paged_experts enable_streaming_session "
    "enable_return_routed_experts enable_return_indexer_topk enable_return_aux_hidden_states"
)
_UNSET = (
    "speculative_algorithm dllm_algorithm lora_paths prefill_attention_backend decode_attention_backend "
    "indexer_kv_cache_dtype kt_weight_path rl_on_policy_target training_free_loop"
)
_IMPLEMENTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(_SWITCHES.split(), (False, None)),
    **dict.fromkeys(["tp_size", "pp_size", "dp_size"], (1,)),
    **dict.fromkeys(_UNSET.split(), (None,)),
    "model_impl": ("auto", "sglang"),
    "page_size": (None, PAGE),
    "mamba_radix_cache_strategy": ("auto", "extra_buffer"),
    "cpu_offload_gb": (0,),
    "offload_group_size": (-1, 0),
    "disaggregation_mode": ("null",),
    "kv_cache_dtype": ("auto",),
    "mamba_ssm_dtype": (None, "float32"),
}


def configure(options: Any) -> None:
    for name, values in _IMPLEMENTED.items():
        require(f"--{name.replace('_', '-')}", getattr(options, name), *values)
    model = ModelConfig.from_server_args(options)
    require("architecture", model.hf_config.architectures[0], DEEPSEEK, LING_AS_PUBLISHED)
    check_config(model.hf_config)
    if group := getattr(model.hf_config, "layer_group_size", None):  # SGLang would take any others for KDA
        require("num_hidden_layers % layer_group_size", model.hf_config.num_hidden_layers % group, 0)
    if not getattr(model.hf_config, "quantization_config", None):
        require("--quantization", options.quantization, None)
    options.attention_backend = BACKEND
    options.disable_overlap_schedule = True  # there is no other device to overlap with
    options.page_size = PAGE
    os.environ["SGLANG_MAMBA_CONV_DTYPE"] = str(model.dtype).removeprefix("torch.")
