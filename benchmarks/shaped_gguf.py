"""Writes a GGUF file with random weights, real widths and few layers, for gguf_models.py.

python benchmarks/shaped_gguf.py qwen35|gpt-oss|ling FILE [--type BF16]

The type is that of the matrices. gpt-oss's experts are MXFP4, as published.
"""

import argparse
import math
from typing import Any

import gguf
import numpy as np

WORDS = 8192
Type = gguf.GGMLQuantizationType


class Writer:
    def __init__(self, path: str, architecture: str, kind: Type) -> None:
        self.out, self.architecture, self.kind = gguf.GGUFWriter(path, architecture), architecture, kind
        self.random = np.random.default_rng(0)
        self.out.add_string("tokenizer.ggml.model", "no_vocab")

    def settings(self, values: dict[str, Any]) -> None:
        adders: dict[type, Any] = {int: self.out.add_uint32, float: self.out.add_float32}
        adders[bool] = self.out.add_bool
        for key, value in values.items():
            adders.get(type(value), self.out.add_array)(f"{self.architecture}.{key}", value)

    def matrix(self, name: str, *shape: int, kind: Type | None = None) -> None:
        """Its rows repeat, since quantising all of them would take minutes."""
        scale, kind = 1 if name == "token_embd" else shape[-1] ** -0.5, self.kind if kind is None else kind
        rows = gguf.quantize(self.random.standard_normal((1021, shape[-1]), np.float32) * scale, kind)
        data = rows[np.arange(math.prod(shape[:-1])) % len(rows)].reshape(*shape[:-1], -1)
        self.out.add_tensor(f"{name}.weight", data, raw_dtype=kind)

    def floats(self, name: str, *shape: int, mean: float = 0, spread: float = 0.02) -> None:
        self.out.add_tensor(name, self.random.normal(mean, spread, shape).astype(np.float32))

    def frame(self, layers: int, width: int, heads: int, groups: object, size: int) -> None:
        self.settings({"vocab_size": WORDS, "context_length": 131072, "embedding_length": width})
        self.settings(
            {"block_count": layers, "attention.head_count": heads, "attention.head_count_kv": groups}
        )
        is_ling = self.architecture == "bailingmoe3"
        self.settings({"attention.key_length": size, "attention.value_length": 512 if is_ling else size})
        self.settings({"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1.5e5})
        for name in "token_embd", "output":
            self.matrix(name, WORDS, width)
        second = "ffn_norm" if is_ling else "post_attention_norm"
        norms = [f"blk.{i}.{name}" for i in range(layers) for name in ("attn_norm", second)]
        for name in "output_norm", *norms:
            self.floats(f"{name}.weight", width, mean=1)


def qwen35(file: Writer) -> None:
    """Four layers of Qwen3.5-2B."""
    width, inner, heads, size = 2048, 6144, 16, 128
    file.frame(4, width, 8, 2, 256)
    file.settings({"feed_forward_length": inner, "full_attention_interval": 4, "ssm.conv_kernel": 4})
    file.settings({"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]})
    file.settings({"ssm.state_size": size, "ssm.inner_size": heads * size})
    file.settings({"ssm.group_count": heads, "ssm.time_step_rank": heads})
    for i in range(4):
        rows = {"ffn_gate": inner, "ffn_up": inner}
        file.matrix(f"blk.{i}.ffn_down", width, inner)
        if i == 3:
            rows |= {"attn_q": 2 * width, "attn_k": 512, "attn_v": 512, "attn_output": width}
            for name in "qk":
                file.floats(f"blk.{i}.attn_{name}_norm.weight", 256, mean=1)
        else:
            rows |= {"attn_qkv": 3 * width, "attn_gate": width, "ssm_out": width}
            rows |= {"ssm_alpha": heads, "ssm_beta": heads}
            file.floats(f"blk.{i}.ssm_conv1d.weight", 3 * width, 4, spread=0.5)
            file.floats(f"blk.{i}.ssm_a", heads, mean=-0.2)
            file.floats(f"blk.{i}.ssm_dt.bias", heads)
            file.floats(f"blk.{i}.ssm_norm.weight", size, mean=1)
        for name, count in rows.items():
            file.matrix(f"blk.{i}.{name}", count, width)


def gpt_oss(file: Writer) -> None:
    """Two layers of gpt-oss-20b."""
    width, experts = 2880, 32
    file.frame(2, width, 64, 8, 64)
    file.settings({"feed_forward_length": width, "expert_feed_forward_length": width})
    file.settings({"expert_count": experts, "expert_used_count": 4, "attention.sliding_window": 128})
    for i in range(2):
        shapes = {"q": (4096, width), "k": (512, width), "v": (512, width), "output": (width, 4096)}
        for name, shape in shapes.items():
            file.matrix(f"blk.{i}.attn_{name}", *shape)
            file.floats(f"blk.{i}.attn_{name}.bias", shape[0])
        file.floats(f"blk.{i}.attn_sinks.weight", 64)
        file.floats(f"blk.{i}.ffn_gate_inp.weight", experts, width)
        file.floats(f"blk.{i}.ffn_gate_inp.bias", experts)
        for name in "gate", "up", "down":
            file.matrix(f"blk.{i}.ffn_{name}_exps", experts, width, width, kind=Type.MXFP4)
            file.floats(f"blk.{i}.ffn_{name}_exps.bias", experts, width)


def ling(file: Writer) -> None:
    """The six layers of Ling-3.0 that checkpoints.py has."""
    width, heads, size, latent, rotated, experts, inner = 2560, 32, 128, 512, 64, 32, 768
    file.frame(6, width, heads, [0] * 5 + [1], latent + rotated)
    file.settings({"attention.key_length_mla": size + rotated, "attention.value_length_mla": size})
    file.settings({"attention.kv_lora_rank": latent, "rope.dimension_count": rotated})
    file.settings({"kda.head_dim": size, "kda.gate_lower_bound": -5.0, "ssm.conv_kernel": 4})
    file.settings({"feed_forward_length": 6144, "leading_dense_block_count": 1})
    routing = {"count": experts, "used_count": 8, "group_count": 8, "group_used_count": 4, "shared_count": 1}
    routing |= {"feed_forward_length": inner, "shared_feed_forward_length": inner, "gating_func": 2}
    file.settings({f"expert_{name}": value for name, value in routing.items()})
    file.settings({"expert_weights_scale": 2.5, "expert_weights_norm": True})
    for i in range(6):
        file.matrix(f"blk.{i}.attn_output", width, heads * size)
        if i == 5:
            rows = {"attn_q": heads * (size + rotated), "attn_kv_a_mqa": latent + rotated, "attn_gate": heads}
            file.floats(f"blk.{i}.attn_kv_a_norm.weight", latent, mean=1)
            file.matrix(f"blk.{i}.attn_k_b", heads, latent, size)
            file.matrix(f"blk.{i}.attn_v_b", heads, size, latent)
        else:
            rows = dict.fromkeys(["attn_q", "attn_k", "attn_v", "ssm_f_a", "ssm_g_a"], heads * size)
            rows["ssm_beta"] = heads
            for name in "qkv":
                file.floats(f"blk.{i}.ssm_conv1d_{name}.weight", heads * size, 1, 4, spread=0.5)
            file.floats(f"blk.{i}.ssm_a", heads, 1, mean=1)
            file.floats(f"blk.{i}.ssm_dt.bias", heads * size)
            file.floats(f"blk.{i}.ssm_norm.weight", size, mean=1)
        for name, count in rows.items():
            file.matrix(f"blk.{i}.{name}", count, width)
        mlps = {"_exps": [experts, inner], "_shexp": [inner]} if i else {"": [6144]}
        for suffix, (*stack, count) in mlps.items():
            file.matrix(f"blk.{i}.ffn_down{suffix}", *stack, width, count)
            for name in "gate", "up":
                file.matrix(f"blk.{i}.ffn_{name}{suffix}", *stack, count, width)
        if i:
            file.floats(f"blk.{i}.ffn_gate_inp.weight", experts, width)
            file.floats(f"blk.{i}.exp_probs_b.bias", experts)


def main() -> None:
    models = {"qwen35": qwen35, "gpt-oss": gpt_oss, "ling": ling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=models)
    parser.add_argument("file")
    parser.add_argument("--type", default="BF16", choices=["BF16", "Q8_0", "Q4_0"])
    options = parser.parse_args()
    architecture = "bailingmoe3" if options.architecture == "ling" else options.architecture
    file = Writer(options.file, architecture, getattr(Type, options.type))
    models[options.architecture](file)
    file.out.write_header_to_file()
    file.out.write_kv_data_to_file()
    file.out.write_tensors_to_file()
    file.out.close()


if __name__ == "__main__":
    main()
