"""Where SGLang would take a path that does not suit us, and no method of a platform can say otherwise."""

import os
import tempfile
import uuid
from typing import Any

import torch
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from torch import Tensor

from tilewright.integrations.sampling import draw
from tilewright.integrations.sglang import BACKEND
from tilewright.integrations.threads import keep_threads


def install() -> None:
    keep_threads()
    os.environ["SGLANG_EXTERNAL_MODEL_PACKAGE"] = __package__
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # it listens, though it has no peers
    replacements = {
        # Its sparse attention is for GPUs, from the options to the FP8 pool of keys.
        "configs.model_config.is_deepseek_dsa": lambda config: False,
        # It would pad the config's sizes for its AMX kernels.
        "configs.update_config.adjust_config_with_unaligned_cpu_tp": lambda model, *_: model,
        # It would add a KDA back end in Triton.
        "layers.attention.attention_registry.attn_backend_wrapper": lambda runner, ours: ours,
        # A TCP store would listen on every interface, for ranks that there are not.
        "distributed.bootstrap._resolve_dist_init_method": lambda *_, **__: _file_store(),
        # Its noise comes from a compiled kernel.
        "layers.sampler.multinomial_with_seed": _sample,
    }
    for target, replacement in replacements.items():
        HookRegistry.register(f"sglang.srt.{target}", replacement, HookType.REPLACE)
    HookRegistry.register("sglang.srt.configs.model_config.ModelConfig._derive_model_shapes", _widen_rows)
    validate = "sglang.srt.managers.tokenizer_manager.TokenizerManager._validate_one_request"
    HookRegistry.register(validate, _check_prompt, HookType.BEFORE)
    HookRegistry.register("sglang.srt.server_args.ServerArgs.resolve_once", _check_backend, HookType.BEFORE)


def _check_backend(options: Any, *_: Any, **__: Any) -> None:
    """By the time that a platform sees the options, SGLang has put a default of its own in this one."""
    if (given := options.attention_backend) not in (None, BACKEND):
        raise ValueError(
            f"--attention-backend={given!r} is not implemented: Tilewright runs its own attention"
        )


def _check_prompt(manager: Any, request: Any, ids: list[int] | None, **_: Any) -> None:
    """Refuses what would fail in the model, which would end the server."""
    if request.input_embeds is not None:  # the scheduler would batch them with other prompts, and drop those
        raise ValueError("Tilewright does not implement input_embeds: send text or input_ids")
    size = manager.model_config.vocab_size
    for id in ids or ():
        if not 0 <= id < size:
            raise ValueError(f"the prompt has token {id}, but the vocabulary is from 0 to {size - 1}")


def _file_store() -> str:
    return f"file://{tempfile.gettempdir()}/tilewright-{uuid.uuid4().hex}"


def _sample(logprobs: Tensor, seed: Tensor, positions: Tensor) -> Tensor:
    return torch.tensor(
        [[draw(*row)] for row in zip(logprobs, seed.tolist(), positions.tolist(), strict=True)]
    )


def _widen_rows(result: None, model: Any) -> None:
    """To SGLang, DeepSeek is then plain latent attention, with room in each row for the indexer's key."""
    if model.hf_config.model_type == "deepseek_v32":
        from tilewright.models.layers import check_config  # which the HTTP server's helpers need not import

        check_config(model.hf_config)
        model.qk_rope_head_dim += model.hf_config.index_head_dim
