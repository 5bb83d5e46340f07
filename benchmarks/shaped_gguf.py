"""Writes a GGUF file with random weights, real widths and few layers, for gguf_models.py.

python benchmarks/shaped_gguf.py qwen35|gpt-oss FILE [--type BF16]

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

    def frame(self, layers: int, width: int, heads: int, groups: int, size: int) -> None:
        self.settings({"vocab_size": WORDS, "context_length": 131072, "embedding_length": width})
        self.settings(
            {"block_count": layers, "attention.head_count": heads, "attention.head_count_kv": groups}
        )
        self.settings({"attention.key_length": size, "attention.value_length": size})
        self.settings({"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1.5e5})
        for name in "token_embd", "output":
            self.matrix(name, WORDS, width)
        norms = [f"blk.{i}.{name}" for i in range(layers) for name in ("attn_norm", "post_attention_norm")]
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


def main() -> None:
    models = {"qwen35": qwen35, "gpt-oss": gpt_oss}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=models)
    parser.add_argument("file")
    parser.add_argument("--type", default="BF16", choices=["BF16", "Q8_0", "Q4_0"])
    options = parser.parse_args()
    file = Writer(options.file, options.architecture, getattr(Type, options.type))
    models[options.architecture](file)
    file.out.write_header_to_file()
    file.out.write_kv_data_to_file()
    file.out.write_tensors_to_file()
    file.out.close()


if __name__ == "__main__":
    main()
