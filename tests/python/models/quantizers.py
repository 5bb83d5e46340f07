"""Quantised checkpoints' tensors, with the values that they stand for.

Each scheme is its `quantization_config`, and a function from a matrix to its tensors and those values.
"""

import functools
from typing import Any, NamedTuple

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Scheme(NamedTuple):
    settings: dict
    encode: Any


def compressed(format, **weights):
    """By the compressed-tensors package, which also says what the values are."""

    def encode(w):
        from compressed_tensors.compressors import BaseCompressor
        from compressed_tensors.quantization import QuantizationScheme
        from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

        scheme = QuantizationScheme(targets=["Linear"], weights=weights)
        down, across = weights.get("block_structure") or (
            len(w) if weights["strategy"] == "tensor" else 1,
            weights.get("group_size") or w.shape[1],
        )
        blocks = w.unflatten(1, (-1, across)).unflatten(0, (-1, down))
        low, high, whole = blocks.amin((1, 3)), blocks.amax((1, 3)), {}
        if weights["strategy"] == "tensor":
            low, high = low[0], high[0]
        if weights["strategy"] == "tensor_group":
            whole = {"global_scale": generate_gparam(w.min(), w.max())}
        scale, zero = calculate_qparams(low, high, scheme.weights, **whole)
        given = {"weight": w, "weight_scale": scale, "weight_zero_point": zero}
        compressor = BaseCompressor.get_value_from_registry(format)
        tensors = compressor.compress(given | {f"weight_{k}": x for k, x in whole.items()}, scheme)
        return tensors, compressor.decompress(dict(tensors), scheme)["weight"].float()

    groups = {"group_0": {"targets": ["Linear"], "weights": weights, "format": format}}
    settings = {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}
    return Scheme(settings | {"quantization_status": "compressed", "ignore": ["lm_head"]}, encode)


def random(high, *shape):
    return torch.randint(high, shape)


def words(nibbles, order=range(8)):
    """Nibble i of each word is item order[i] of its eight."""
    eights = nibbles.unflatten(-1, (-1, 8))
    return sum(eights[..., item] << 4 * i for i, item in enumerate(order)).to(torch.int32)


def fp8(w, block, dtype=torch.float32):
    scale = torch.randn([-(-size // side) for size, side in zip(w.shape, block, strict=True)]).div(3).exp()
    scale, values = (scale * w.std() / 64).to(dtype), (64 * w / w.std()).to(torch.float8_e4m3fn)
    rows, columns = (torch.arange(size) // side for size, side in zip(w.shape, block, strict=True))
    return {"weight": values, "weight_scale_inv": scale}, values.float() * scale.float()[
        rows[:, None], columns
    ]


def modelopt(w):
    codes, whole = random(16, *w.shape), w.std() / 100
    scale = (20 + random(20, len(w), w.shape[1] // 16)).to(torch.float8_e4m3fn)
    tensors = {"weight": (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), "weight_scale": scale}
    values = E2M1[codes] * scale.float().repeat_interleave(16, 1) * whole
    return tensors | {"weight_scale_2": whole, "input_scale": torch.tensor(0.5)}, values


def reordered(w, method, size, symmetric=False):
    """GPTQ and AWQ store [in, out]."""
    outputs, inputs = w.shape
    codes, groups = random(16, inputs, outputs), torch.arange(inputs) // size
    zeros = 8 + (random(5, int(groups[-1]) + 1, outputs) - 2) * (not symmetric)
    scales = ((1 + torch.rand(zeros.shape)) * w.std() / 8).half()
    if method == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        tensors = {"qweight": words(codes, order), "qzeros": words(zeros, order)}
    else:
        tensors = {"qweight": words(codes.T).T, "qzeros": words(zeros - 1), "g_idx": groups.int()}
    return tensors | {"scales": scales}, ((codes - zeros[groups]) * scales[groups].float()).T


INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
FP4 = {"type": "float", "num_bits": 4}
FP8 = {"type": "float", "num_bits": 8}
GPTQ = {"quant_method": "gptq", "bits": 4, "desc_act": False}

SCHEMES = {
    "int4": compressed("pack-quantized", **INT4),
    "int4-8": compressed("pack-quantized", **INT4 | {"group_size": 8}),
    "int4-zeros": compressed("pack-quantized", **INT4, symmetric=False),
    "int8-packed": compressed("pack-quantized", **INT4 | {"num_bits": 8}),
    "int8": compressed("int-quantized", type="int", num_bits=8, strategy="channel"),
    "fp8-rows": compressed("float-quantized", **FP8, strategy="channel"),
    "fp8-tensor": compressed("float-quantized", **FP8, strategy="tensor"),
    "fp8-blocks": compressed("float-quantized", **FP8, strategy="block", block_structure=[16, 32]),
    "nvfp4": compressed(
        "nvfp4-pack-quantized", **FP4, strategy="tensor_group", group_size=16, scale_dtype="float8_e4m3fn"
    ),
    "mxfp4": compressed("mxfp4-pack-quantized", **FP4, strategy="group", group_size=32, scale_dtype="uint8"),
    "fp8-ragged": Scheme(
        {"quant_method": "fp8", "weight_block_size": [24, 40]},
        functools.partial(fp8, block=(24, 40), dtype=torch.float8_e8m0fnu),
    ),
    "modelopt": Scheme({"quant_method": "modelopt", "quant_algo": "NVFP4"}, modelopt),
    "gptq": Scheme(
        GPTQ | {"group_size": 48, "sym": False}, functools.partial(reordered, method="gptq", size=48)
    ),
    "gptq-symmetric": Scheme(
        GPTQ | {"group_size": -1, "sym": True},
        functools.partial(reordered, method="gptq", size=1 << 20, symmetric=True),
    ),
    "awq": Scheme(
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True},
        functools.partial(reordered, method="awq", size=32),
    ),
}


def quantized(tensors, scheme):
    """The checkpoint's tensors with its larger projections encoded, and the same as floats."""
    stored, wide = {}, dict(tensors)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for name, w in tensors.items():
            if ".layers." in name and w.ndim == 2 and len(w) > 24:
                own, wide[name] = SCHEMES[scheme].encode(w.float())
                stored |= {name.removesuffix("weight") + leaf: x.contiguous() for leaf, x in own.items()}
            else:
                stored[name] = w
    return stored, wide
