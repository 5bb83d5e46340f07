"""Sends the models that we serve to our worker, and leaves all others to vLLM's CPU platform."""

import importlib.metadata
import os
from functools import partial
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.models.bailing_hybrid import configuration_bailing_hybrid
from vllm import ModelRegistry
from vllm.config import CompilationMode
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.platforms import current_platform

from tilewright.integrations.transformers import ling
from tilewright.integrations.transformers.traced.served import has_states
from tilewright.models.layers import check_config
from tilewright.models.quantized.schemes import scheme_of, settings_of
from tilewright.models.sequences import PAGE
from tilewright.models.settings import ARCHITECTURES, DEEPSEEK, LING_AS_PUBLISHED, require

TRACED = "TilewrightForCausalLM"  # to vLLM, the architecture of every traced model
_MODELS = {DEEPSEEK: "model:Sparse", LING_AS_PUBLISHED: "model:Hybrid", TRACED: "traced:Traced"}
# These take images too, and we serve their language models.
_WITH_IMAGES = [f"{name}ForConditionalGeneration" for name in ("Qwen3_5", "Qwen3_5Moe", "Glm5Next")]
_LOG = init_logger("vllm.tilewright")


def install() -> None:
    for architecture, model in _MODELS.items():
        ModelRegistry.register_model(architecture, f"{__package__}.{model}")
    for name in ("inspect_model_cls", "resolve_model_cls"):  # registering a name would ignore --model-impl
        setattr(ModelRegistry, name, partial(_look_up, getattr(ModelRegistry, name)))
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


def _look_up(stock: Any, architectures: str | list[str], model_config: Any) -> Any:
    return stock([TRACED] if _is_traced(model_config) else architectures, model_config)


def _is_traced(model: Any) -> bool:
    """When that is asked for, or when vLLM has no kernels to run the model with."""
    config, (architecture, *_) = model.hf_config, model.architectures or [None]
    if architecture in _MODELS:
        return False
    remote = (
        getattr(config, "auto_map", {}).get("AutoModelForCausalLM", "") if model.trust_remote_code else ""
    )
    loaded = remote.rpartition(".")[2] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    is_causal = (loaded is not None and loaded == architecture) or architecture in _WITH_IMAGES
    if model.model_impl != "tilewright":
        return is_causal and model.model_impl == "auto" and "empty" in importlib.metadata.version("vllm")
    if not is_causal:
        raise ValueError(
            f"--model-impl=tilewright takes only transformers' causal language models, not {architecture}"
        )
    return True


def _check_traced(config: Any) -> None:
    model, cache = config.model_config, config.cache_config
    if model.hf_config.model_type in ARCHITECTURES:  # rather than after all its weights are read
        raise ValueError(f"Tilewright does not serve {model.architectures[0]} in vLLM")
    if quantization := settings_of(model.hf_config):
        scheme_of(quantization)
    require("--speculative-config", config.speculative_config and config.speculative_config.method, None)
    require("--load-format", config.load_config.load_format, "auto", "hf")
    if cache.user_specified_block_size:
        require("--block-size", cache.block_size, PAGE)


def _check(config: Any) -> None:
    model, cache, drafts = config.model_config, config.cache_config, config.speculative_config
    attention, offload = config.attention_config, config.offload_config
    if model.architecture == TRACED:
        _check_traced(config)
    else:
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
        "VLLM_MLA_DISABLE": not model.use_mla and model.architecture != TRACED,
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


def _update_traced(model: Any, cache: Any) -> None:
    cache.block_size, cache.user_specified_block_size = PAGE, True
    if cache.enable_prefix_caching and has_states(model.hf_config):
        _LOG.info("Prefix caching is off, since Tilewright keeps only each request's latest state.")
        cache.enable_prefix_caching = False
    if model.hf_config.model_type == "deepseek_v4" and model.tokenizer_mode == "auto":
        model.tokenizer_mode = "deepseek_v4"  # its chat format, which vLLM picks by the architecture's name


def _update(config: Any) -> None:
    if config.parallel_config.worker_cls == "auto":
        config.parallel_config.worker_cls = f"{__package__}.worker.Worker"
    if config.model_config.architecture == TRACED:
        _update_traced(config.model_config, config.cache_config)
    config.scheduler_config.async_scheduling = False
    config.compilation_config.mode = CompilationMode.NONE
    config.compilation_config.cudagraph_capture_sizes = []
    if gibibytes := os.environ.get("VLLM_CPU_KVCACHE_SPACE"):
        config.cache_config.kv_cache_memory_bytes = int(gibibytes) << 30
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # OpenMP does not survive a fork
    # Direct reloading asks each weight for its storage, and a packed one has none.
    os.environ["VLLM_RELOAD_MODE"] = "layerwise"
