"""RoPE's frequencies, from a config or from transformers' module."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from tilewright.models.settings import require


class Rotary(NamedTuple):
    frequencies: Tensor | None = None  # float64, or None for a model without RoPE
    gain: float = 1.0


def check_rope(config: Any) -> None:
    require("rope_type", config.rope_parameters["rope_type"], "default", "yarn")
    require("truncate", config.rope_parameters.get("truncate", True), True)


def yarn_factor(config: Any) -> float:
    given = config.rope_parameters
    return float(
        given["factor"] or config.max_position_embeddings / given["original_max_position_embeddings"]
    )


def frequencies_of(config: Any) -> Tensor:
    check_rope(config)
    given, yarn = config.rope_parameters, {}
    if given["rope_type"] == "yarn":
        yarn = {name: given[name] for name in ("beta_fast", "beta_slow") if given.get(name)}
        yarn |= {"factor": yarn_factor(config), "original_length": given["original_max_position_embeddings"]}
    return torch.from_numpy(
        tw.ops.rope_frequencies.interpret(config.qk_rope_head_dim, given["rope_theta"], **yarn)
    )


def rotary_of(module: Any) -> Rotary:
    """Its own frequencies are float32 or narrower, so they are made anew unless a user has changed them."""
    require("rope_type", module.rope_type, "default", "yarn")
    held, exact = module.inv_freq, frequencies_of(module.config)
    # transformers applies Ling's partial_rotary_factor twice under YaRN, and then has too few.
    is_rounding = held.shape != exact.shape or any(
        torch.equal(held, held.to(dtype).to(held.dtype))
        and torch.allclose(held.double(), exact, rtol=max(torch.finfo(dtype).eps, 1e-5), atol=1e-7)
        for dtype in (torch.float32, torch.float16, torch.bfloat16)
    )
    unchanged = is_rounding and torch.equal(held, module.original_inv_freq)
    return Rotary(exact if unchanged else held.detach().double(), float(module.attention_scaling))


class Follower:
    """`rotary_of` a decoder's module, for each call. It is worked out again only when that has changed."""

    def __init__(self) -> None:
        self._rotary, self._seen = Rotary(), torch.empty(0)

    def __call__(self, decoder: Any) -> Rotary:
        module = getattr(decoder, "rotary_emb", None)
        if module is not None and not (
            module.attention_scaling == self._rotary.gain
            and module.rope_type in ("default", "yarn")
            and torch.equal(module.inv_freq, self._seen)
        ):
            self._rotary, self._seen = rotary_of(module), module.inv_freq.detach().clone()
        return self._rotary
