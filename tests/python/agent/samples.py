"""Artefacts for two small operators, as a model might submit them."""

HEAD = """\
from typing import Annotated

import tilewright as tw
from tilewright import Tensor

"""

# One module: the least that takes a run through every stage.
SHIFT_REQUEST = "Add a bias to each row; rows of 24, any number of them"
SHIFT = {
    "name": "shift",
    "summary": "y = x + bias",
    "sizes": {"t": {"value": 40, "dynamic": True, "minimum": 0}, "d": {"value": 24}},
    "inputs": [
        {
            "kind": "tensor",
            "name": "x",
            "dtype": "float32",
            "shape": ["t", "d"],
            "domain": {"kind": "normal"},
        },
        {"kind": "tensor", "name": "bias", "dtype": "float32", "shape": ["d"], "domain": {"kind": "normal"}},
    ],
    "outputs": [{"name": "y", "dtype": "float32", "shape": ["t", "d"]}],
    "tolerance": 1e-5,
}
SHIFT_REFERENCE = "def shift(x, bias):\n    return x + bias\n"
ARCHITECTURE = {
    "steps": [{"computes": "the formula", "operations": ["+", "tw.rsqrt"], "precision": "float32"}],
    "flops": "t * d",
    "bytes": "8 * t * d",
}
ONE_MODULE = {"modules": [{"name": "shift", "inputs": ["x", "bias"], "outputs": SHIFT["outputs"]}]}


def shift_kernel(*body, before=""):
    head = '@tw.jit(dynamic="t")\ndef shift(x: Annotated[Tensor, "t d"], bias: Annotated[Tensor, "d"]):'
    return "\n".join([HEAD + before, head, *(f"    {line}" for line in body), ""])


SHIFT_KERNEL = shift_kernel("return x + bias")
SHIFT_STEPS = [SHIFT, {"source": SHIFT_REFERENCE}, ARCHITECTURE, ONE_MODULE, {"source": SHIFT_KERNEL}, {}]

# Two modules, with an integer result.
QUANT_REQUEST = "RMSNorm, then int8 quantisation per token; hidden size 96, any number of tokens"
_X = {"kind": "normal", "other_stds": [0.001], "zero_rows": True}
QUANT = {
    "name": "norm_quant",
    "summary": "y = x / sqrt(mean(x^2) + eps) * weight; scale = max|y| / 127; q = round(y / scale)",
    "sizes": {"t": {"value": 32, "dynamic": True, "minimum": 0}, "d": {"value": 96}},
    "inputs": [
        {"kind": "tensor", "name": "x", "dtype": "float32", "shape": ["t", "d"], "domain": _X},
        {
            "kind": "tensor",
            "name": "weight",
            "dtype": "float32",
            "shape": ["d"],
            "domain": {"kind": "uniform", "low": 0.5, "high": 2},
        },
        {"kind": "constant", "name": "eps", "value": 1e-6},
    ],
    "outputs": [
        {"name": "q", "dtype": "int8", "shape": ["t", "d"]},
        {"name": "scale", "dtype": "float32", "shape": ["t"]},
    ],
    "tolerance": 1e-5,
}
_NORM = "    y = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight\n"
_QUANTISE = """\
    scale = np.maximum(np.abs(y).max(axis=-1), 1e-12) / 127
    return np.round(y / scale[:, None]).astype(np.int8), scale
"""
QUANT_REFERENCE = f"import numpy as np\n\n\ndef norm_quant(x, weight, eps):\n{_NORM}{_QUANTISE}"
TWO_MODULES = {
    "modules": [
        {
            "name": "norm",
            "inputs": ["x", "weight", "eps"],
            "outputs": [{"name": "y", "dtype": "float32", "shape": ["t", "d"]}],
            "reference": f"import numpy as np\ndef norm(x, weight, eps):\n{_NORM}    return y\n",
        },
        {
            "name": "quantise",
            "inputs": ["y"],
            "outputs": QUANT["outputs"],
            "reference": f"import numpy as np\ndef quantise(y):\n{_QUANTISE}",
        },
    ]
}
NORM_KERNEL = f"""{HEAD}
@tw.jit(dynamic="t")
def norm(x: Annotated[Tensor, "t d"], weight: Annotated[Tensor, "d"], eps: float = 1e-06) -> Tensor:
    return x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight
"""
QUANTISE_KERNEL = f"""{HEAD}
@tw.jit(dynamic="t")
def quantise(y: Annotated[Tensor, "t d"]) -> tuple[Tensor, Tensor]:
    scale = tw.maximum(tw.abs(y).max(axis=-1), 1e-12) / 127
    return tw.round(y / scale[:, None]).astype(tw.int8), scale
"""
