"""Which of a file's tensors make up each weight of a model, and what llama.cpp's converter did to them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gguf
import torch
from torch import Tensor

from tilewright.integrations.transformers.gguf.file import File


@dataclass(frozen=True)
class Source:
    """A weight has the rows of the tensors `names`, one after another."""

    names: tuple[str, ...]
    order: Tensor | None = None  # for each of its rows, which of those
    is_transposed: bool = False
    convert: Callable[[Tensor], Tensor] | None = None  # of the values, so such a weight cannot stay packed
    join: Callable[..., Tensor] | None = None  # for tensors that do not simply follow one another


# What the `gguf` package's tables lack, by the end of a weight's name. The first set that a file has counts.
_NAMES = {
    "experts.gate_up_proj": ["ffn_gate_exps.weight ffn_up_exps.weight", "ffn_gate_up_exps.weight"],
    "experts.gate_up_proj_bias": ["ffn_gate_exps.bias ffn_up_exps.bias"],
    "experts.down_proj": ["ffn_down_exps.weight"],
    "experts.down_proj_bias": ["ffn_down_exps.bias"],
    "router.weight": ["ffn_gate_inp.weight"],
    "router.scale": ["ffn_gate_inp.scale"],
    "router.per_expert_scale": ["ffn_down_exps.scale"],
    "e_score_correction_bias": ["exp_probs_b.bias"],
    "dt_bias": ["ssm_dt.bias"],
    "forget_gate.A_log": ["ssm_a"],
    "forget_gate.f_proj.weight": ["ssm_f_a.weight", "ssm_f.weight"],
    "self_attn.g_proj.weight": ["attn_gate.weight", "ssm_g_a.weight", "ssm_g.weight"],
    "self_attn.conv1d.weight": ["ssm_conv1d_q.weight ssm_conv1d_k.weight ssm_conv1d_v.weight"],
    "self_attn.kv_b_proj.weight": ["attn_k_b.weight attn_v_b.weight"],
}
# Architectures that the package lacks, or lacks names for, and one that has the same names.
_NAMED_LIKE = {"bailingmoe3": "kimi-linear", "gemma2": "gemma3"}


class Sources:
    def __init__(self, file: File, config: Any) -> None:
        self._file, self._config = file, config
        known = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
        like = known[_NAMED_LIKE.get(file.architecture, file.architecture)]
        self._table = gguf.get_tensor_name_map(like, config.num_hidden_layers)

    def __getitem__(self, weight: str) -> Source:
        choices = self._choices(weight)
        names = next((names for names in choices if all(name in self._file.tensors for name in names)), None)
        if names is None:
            wanted = f"the tensor {' or '.join(choices[0])}" if choices else "a tensor"
            raise ValueError(f"{self._file.name} lacks {wanted}, for the model's {weight}")
        undo = _CONVENTIONS.get(self._file.architecture)
        role = re.sub(r"^blk\.\d+\.", "", names[0])
        return undo(Source(names), role, self._config) if undo else Source(names)

    def _choices(self, weight: str) -> list[tuple[str, ...]]:
        layer = re.search(r"\.(\d+)\.", weight)
        for ending, choices in _NAMES.items():
            if layer and weight.endswith(f".{ending}"):
                return [tuple(f"blk.{layer[1]}.{name}" for name in names.split()) for names in choices]
        stem = weight.removesuffix(".weight").removesuffix(".bias")
        name = self._table.get_name(stem) or self._table.get_name(stem.partition(".")[2])
        suffixes = [weight.removeprefix(stem)] if stem != weight else ["", ".weight"]
        return [(name + suffix,) for suffix in suffixes] if name else []


def _swapped(*shape: int) -> Tensor:
    """The order that exchanges the two middle axes of rows [outer, a, b, inner]."""
    return torch.arange(torch.Size(shape).numel()).view(shape).transpose(1, 2).flatten()


def _llama(source: Source, role: str, config: Any) -> Source:
    """llama.cpp rotates neighbours, and transformers the two halves of a head."""
    if not role.startswith(("attn_q.", "attn_k.")):
        return source
    heads = config.num_attention_heads if role.startswith("attn_q.") else config.num_key_value_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return replace(source, order=_swapped(heads, size // 2, 2, 1))


def _by_groups(source: Source, role: str, config: Any) -> Source:
    """The file has all queries, keys and values. The model has each key and value after their queries."""
    if not role.startswith("attn_qkv."):
        return source
    heads = config.num_attention_heads
    groups, size = getattr(config, "num_kv_heads", heads), config.hidden_size // heads
    parts = torch.split(
        torch.arange((heads + 2 * groups) * size), [heads * size, groups * size, groups * size]
    )
    return replace(source, order=torch.cat([part.view(groups, -1) for part in parts], dim=1).flatten())


def _gpt2(source: Source, role: str, config: Any) -> Source:
    matrices = ("attn_qkv.weight", "attn_output.weight", "ffn_up.weight", "ffn_down.weight")
    return replace(source, is_transposed=role in matrices)


def _gpt_oss(source: Source, role: str, config: Any) -> Source:
    """Its experts are [in, out], and alternate between gate and up."""
    order = (
        _swapped(1, 2, config.intermediate_size, 1)
        if role.startswith("ffn_gate_") and "exps" in role
        else None
    )
    return replace(source, order=order, is_transposed=role.endswith("_exps.weight"))


def _norms_from_zero(source: Source, role: str, config: Any) -> Source:
    return replace(source, convert=lambda x: x - 1) if role.endswith("norm.weight") else source


def _mamba(source: Source, role: str, config: Any) -> Source:
    return replace(source, convert=lambda x: (-x).log()) if role == "ssm_a" else source


def _qwen35(source: Source, role: str, config: Any) -> Source:
    """The file has the first value head of every key head, then the second, and so on."""
    keys, size = config.linear_num_key_heads, config.linear_value_head_dim
    share, before = config.linear_num_value_heads // keys, 2 * keys * config.linear_key_head_dim
    values = _swapped(1, share, keys, size)
    match role.partition(".")[0]:
        case "ssm_a" | "ssm_dt" | "ssm_alpha" | "ssm_beta":
            return replace(_mamba(source, role, config), order=_swapped(1, share, keys, 1))
        case "attn_gate":
            return replace(source, order=values)
        case "attn_qkv" | "ssm_conv1d":
            return replace(source, order=torch.cat([torch.arange(before), before + values]))
        case "ssm_out" if share > 1:
            return replace(source, convert=lambda x: x[:, values])
        case "ssm_norm":
            return source
    return _norms_from_zero(source, role, config)


def _ling(source: Source, role: str, config: Any) -> Source:
    if role == "attn_k_b.weight":  # [heads, latent, size], and the values' [heads, size, latent]
        return replace(source, join=lambda keys, values: torch.cat([keys.mT, values], dim=1).flatten(0, 1))
    return replace(source, convert=torch.log) if role == "ssm_a" else source


_CONVENTIONS: dict[str, Callable[[Source, str, Any], Source]] = {
    **dict.fromkeys(["llama", "granite", "granitemoe"], _llama),
    **dict.fromkeys(["bloom", "falcon"], _by_groups),
    **dict.fromkeys(["gemma2", "gemma3", "nemotron"], _norms_from_zero),
    **dict.fromkeys(["qwen35", "qwen35moe"], _qwen35),
    "bailingmoe3": _ling,
    "gpt-oss": _gpt_oss,
    "gpt2": _gpt2,
    "mamba": _mamba,
}
