"""Sends our two architectures to our model and worker, and leaves all others to vLLM's CPU platform."""

import os
from typing import Any

from transformers.models.bailing_hybrid import configuration_bailing_hybrid
from vllm import ModelRegistry
from vllm.config import CompilationMode
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform

from tilewright.integrations.transformers import ling
from tilewright.models.layers import check_config
from tilewright.models.settings import DEEPSEEK, LING_AS_PUBLISHED, require

_MODELS = {DEEPSEEK: "Sparse", LING_AS_PUBLISHED: "Hybrid"}


def install() -> None:
    for architecture, model in _MODELS.items():
        ModelRegistry.register_model(architecture, f"{__package__}.model:{model}")
    ling.install(configuration_bailing_hybrid)
    stock = current_platform.check_and_update_config

    def configure(config: Any) -> None:
        if config.model_config is not None and config.model_config.architecture in _MODELS:
            _check(config)
            _update(config)
            current_platform.validate_request = _check_request
        else:
            stock(config)

    # A platform of our own would displace vLLM's for Zen, and would be passed over by VLLM_TARGET_DEVICE=cpu.
    current_platform.check_and_update_config = configure


def _check(config: Any) -> None:
    model, cache, drafts = config.model_config, config.cache_config, config.speculative_config
    attention, offload = config.attention_config, config.offload_config
    check_config(model.hf_config)
    for kind in ("tensor", "pipeline", "data"):
        require(f"--{kind}-parallel-size", getattr(config.parallel_config, f"{kind}_parallel_size"), 1)
    require("--runner", model.runner_type, "generate")
    for name, backend in {
        "--attention-backend": attention.backend,
        "mla_prefill_backend": attention.mla_prefill_backend,
        "the drafts' attention_backend": drafts and drafts.attention_backend,
        **{f"backend_per_kind[{kind}]": backend for kind, backend in attention.backend_per_kind.items()},
    }.items():
        if backend is not None:
            raise ValueError(f"{name}={backend.name} is not implemented: Tilewright runs its own attention")
    require("--kv-cache-dtype", cache.cache_dtype, "auto")
    require("indexer_kv_dtype", attention.indexer_kv_dtype, "auto")
    require("--mamba-cache-dtype", cache.mamba_cache_dtype, "auto")
    require("--mamba-ssm-cache-dtype", cache.mamba_ssm_cache_dtype, "auto", "float32")
    if not getattr(model.hf_config, "quantization_config", None):
        require("--quantization", model.quantization, None)
    if drafts is not None:
        require("the speculative method", drafts.method, "mtp")
        require("the draft model", drafts.model, model.model)
    refused = {
        "KV transfer and offloading": config.kv_transfer_config or cache.kv_offloading_size is not None,
        "offloading of weights": offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
        "HiSparse": attention.hisparse_config,
        "non-causal attention": attention.use_non_causal,
        "ReplaySSM": cache.use_replayssm,
        "VLLM_MLA_DISABLE": not model.use_mla,
        "prefill_skip_draft_verification": getattr(drafts, "prefill_skip_draft_verification", False),
        "sampling masks with drafts": drafts and model.return_sampling_mask,
        **dict.fromkeys(config._get_standalone_cpu_model_runner_unsupported_features(), True),
        "speculative decoding": False,  # which our runner adds
    }
    if names := [name for name, is_used in refused.items() if is_used]:
        raise ValueError(f"Tilewright does not implement {', '.join(names)}")


def _check_request(prompt: Any, params: Any) -> None:
    """vLLM checks these sizes only in the runner, where an error ends the server."""
    from vllm.v1.worker.cpu import logits_processors as limits

    most = {
        "allowed_token_ids": limits.MAX_NUM_ALLOWED_TOKEN_IDS,
        "logit_bias": limits.MAX_NUM_LOGIT_BIAS_TOKENS,
    }
    if params.min_tokens:  # the model's own end tokens are yet to join them
        most["stop_token_ids"] = limits.MAX_NUM_STOP_TOKEN_IDS // 2
    for name, limit in most.items():
        if (count := len(getattr(params, name) or ())) > limit:
            raise VLLMValidationError(f"{name} has {count} tokens, but may have only {limit}", parameter=name)


def _update(config: Any) -> None:
    if config.parallel_config.worker_cls == "auto":
        config.parallel_config.worker_cls = f"{__package__}.worker.Worker"
    config.scheduler_config.async_scheduling = False
    config.compilation_config.mode = CompilationMode.NONE
    config.compilation_config.cudagraph_capture_sizes = []
    if gibibytes := os.environ.get("VLLM_CPU_KVCACHE_SPACE"):
        config.cache_config.kv_cache_memory_bytes = int(gibibytes) << 30
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # OpenMP does not survive a fork
