"""GGUF headers, as far as a model with its weights and a tokenizer; config.json; and safetensors headers."""

import json
import logging
import os
import struct
import warnings
from unittest import mock

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from safetensors.torch import save

import tilewright.torch  # noqa: F401 (it extends transformers)
from integrations.transformers import gguf_files
from models import published
from tilewright.integrations.transformers.gguf.loading import open_file, read_model
from tilewright.integrations.transformers.gguf.vocabulary import tokenizer_of
from tilewright.integrations.transformers.loading import load, read_config

from . import mutations

_VOCABULARY = {"model": "gpt2", "pre": "smollm", "tokens": ["<s>", "a", "b", "ab", "  "], "merges": ["a b"]}
_VOCABULARY |= {"token_type": [3, 1, 1, 1, 4], "bos_token_id": 0, "eos_token_id": 0}
_GROUP = {"weights": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}}
_FP8 = {"quant_method": "fp8", "weight_block_size": [32, 32]}
_SCHEMES = [
    _FP8,
    {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"a": _GROUP}},
    {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "dynamic": {"+:a": {"bits": 4}}},
    {"quant_method": "awq", "bits": 4, "version": "gemm"},
    {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8"}}},
]
_WORDS = [
    "llama",
    "gemma3",
    "gemma4",
    "qwen35",
    "phi3",
    "mamba",
    "falcon",
    "split.count",
    "general.alignment",
]
_WORDS += ["fp8", "gptq", "text_config", "sparsity_config", "F8_E4M3", "U8", "I32", "F32", "_scale", ".bias"]


def _string(text):
    data = text.encode(errors="surrogatepass")
    return struct.pack("<Q", len(data)) + data


def _typed(value):
    """GGUF's number for its type, and its bytes. An array has the type of its first item."""
    if isinstance(value, list):
        items = [_typed(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0] if items else 4, len(items)) + b"".join(x for _, x in items)
    if isinstance(value, bool | float):
        return (7, bytes([value])) if isinstance(value, bool) else (12, struct.pack("<d", value))
    if isinstance(value, int):
        kind, size = (4, 4) if 0 <= value < 2**32 else (11 if value < 0 else 10, 8)
        return kind, (value % 2**64).to_bytes(size, "little")
    return 8, _string(str(value))


def _gguf_header(metadata, table):
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(table), len(metadata))]
    for key, value in metadata.items():
        kind, data = _typed(value)
        parts += [_string(key), struct.pack("<I", kind), data]
    for name, (shape, kind, offset) in table.items():
        layout = f"<I{len(shape)}QIQ"
        parts += [_string(name), struct.pack(layout, len(shape), *shape[::-1], kind, offset)]
    header = b"".join(parts)
    return header + bytes(-len(header) % 32)


def _gguf_seed(architecture, keys, tensors):
    metadata = {"general.architecture": architecture} | {f"{architecture}.{k}": x for k, x in keys.items()}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in _VOCABULARY.items()}
    table, body = {}, b""
    for name, (data, kind) in tensors.items():
        table[name] = gguf_files.gguf.dequantize(data, kind).shape, int(kind), len(body)
        body += data.tobytes() + bytes(-data.nbytes % 32)
    return metadata, table, body


def _other_shape(rng, shape):
    sizes = [*shape, 0, 1, 2, 32, 2**31, 2**63]
    return rng.choice(
        [shape[::-1], shape[1:], [1, *shape], [], [*shape[:-1], rng.choice(sizes)], [0, *shape]]
    )


def _mutated_gguf(rng, metadata, table, body):
    choice = rng.random()
    if choice < 0.3:
        return mutations.of_bytes(rng, _gguf_header(metadata, table)) + body
    if choice < 0.75:
        changed = mutations.of_value(rng, metadata, _WORDS)
        metadata = changed if isinstance(changed, dict) else {}
        if (name := metadata.get("general.architecture")) in _WORDS:  # another model, with these settings
            metadata = {
                k if k.startswith(("gen", "tok", "spl")) else f"{name}.{k.partition('.')[2]}": x
                for k, x in metadata.items()
            }
    else:
        table, name = dict(table), rng.choice(list(table))
        shape, kind, offset = table.pop(name)
        name = mutations.of_text(rng, name) if rng.random() < 0.1 else name
        table[name] = rng.choice(
            [
                (_other_shape(rng, shape), kind, offset),
                (_other_shape(rng, shape), rng.choice([0, 1, 2, 8, 30]), offset),
                (shape, rng.randrange(42), offset),
                (shape, kind, rng.choice(mutations.INTEGERS) % 2**64),
            ]
        )
    return _gguf_header(metadata, table) + body


def _fp8_seed():
    tensors = {}
    for name, x in gguf_files.random_model("llama").state_dict().items():
        is_packed = name.endswith("_proj.weight")
        tensors[name] = x.to(torch.float8_e4m3fn) if is_packed else x.clone()
        if is_packed:
            tensors[f"{name}_scale_inv"] = torch.ones(x.shape[0] // 32, x.shape[1] // 32)
    data = save(tensors)
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def _mutated_safetensors(rng, header, body):
    """The library checks that the tensors fill the file, so most changes here keep to that."""
    if rng.random() < 0.3:
        text = mutations.of_json(rng, header, _WORDS)
    else:
        header, name = dict(header), rng.choice(list(header))
        old = header.pop(name)
        shape, count = old["shape"], torch.Size(old["shape"]).numel()
        kinds = ["U8", "I8", "F8_E5M2", "F8_E8M0", "BOOL"] if "F8" in old["dtype"] else ["I32", "U32"]
        if rng.random() < 0.3:
            name = rng.choice([mutations.of_text(rng, name, _WORDS), name.removesuffix("_inv")])
        else:
            shapes = [shape[::-1], [count], [1, *shape], [count, 1]]
            old = old | rng.choice([{"shape": rng.choice(shapes)}, {"dtype": rng.choice(kinds)}])
        text = json.dumps(header | {name: old}).encode()
    return struct.pack("<Q", len(text)) + text + body


class Reader:
    REFUSALS = (ValueError, OSError, StrictDataclassError, SafetensorError)

    def __init__(self, directory):
        self.directory, self.ggufs = directory, []
        for name, (_, keys) in gguf_files.MODELS.items():
            tensors = gguf_files.converted(
                name, gguf_files.random_model(name), lambda x: "Q8_0" if "embd" in x else "F16"
            )
            self.ggufs.append(_gguf_seed(name, keys, tensors))
        self.ggufs.append(_gguf_seed("qwen35moe", gguf_files.QWEN_KEYS, gguf_files.qwen35("qwen35moe")[1]))
        self.fp8, self.llama = _fp8_seed(), gguf_files.MODELS["llama"][0]

    def make(self, rng):
        """The files, by name."""
        choice = rng.random()
        if choice < 0.6:
            return {"m.gguf": _mutated_gguf(rng, *rng.choice(self.ggufs))}
        if choice < 0.9:
            scheme = {"quantization_config": rng.choice(_SCHEMES)}
            if rng.random() < 0.4:
                return {
                    "config.json": json.dumps(
                        self.llama | {k: mutations.of_value(rng, x, _WORDS) for k, x in scheme.items()}
                    ).encode()
                }
            config = rng.choice(list(published.CONFIGS.values())) | scheme
            return {"config.json": mutations.of_json(rng, config, _WORDS)}
        config = json.dumps(self.llama | {"quantization_config": _FP8}).encode()
        return {"config.json": config, "model.safetensors": _mutated_safetensors(rng, *self.fp8)}

    def read(self, files):
        for name, data in files.items():
            (self.directory / name).write_bytes(data)
        with (
            mock.patch.dict(os.environ, TILEWRIGHT_CHECK="1"),  # or each new shape would be compiled
            mock.patch.object(transformers.logging, "_tqdm_active", False),
            mock.patch.object(logging.Logger, "handle"),
            warnings.catch_warnings(action="ignore"),
        ):
            if "m.gguf" in files:
                file = open_file(self.directory / "m.gguf")
                tokenizer_of(file)
                read_model(file)
            elif "model.safetensors" in files:
                load(str(self.directory))
            else:
                read_config(str(self.directory))
