"""Fills a decoder from a checkpoint's tensors, as an engine reads them: one at a time, in any order."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tilewright.models.decoder import Decoder
from tilewright.models.settings import FP8_BLOCK
from tilewright.tools import units

_SCALE, _FP8, _E8M0 = "_scale_inv", torch.float8_e4m3fn, torch.float8_e8m0fnu

# From the published names to those of our modules.
_RENAMED = {
    "model.word_embeddings.": "model.embed_tokens.",
    ".attention.": ".self_attn.",
    ".self_attn.dense.": ".self_attn.o_proj.",
    **{f".self_attn.{name}": f".self_attn.forget_gate.{name}" for name in ("f_proj", "A_log", "dt_bias")},
    ".expert_bias": ".e_score_correction_bias",
    ".shared_head.norm.": ".final_layernorm.",
}
# DeepSeek's MTP layer repeats the model's embedding and head.
_SPARE = re.compile(r"model\.layers\.\d+\.(embed_tokens|shared_head\.head)\.|.*\.inv_freq$")


class _Place(NamedTuple):
    """Where a tensor goes: one of the equal parts of a module's parameter."""

    module: nn.Module
    leaf: str
    part: int
    shape: tuple[int, ...]


def load_weights(decoder: Decoder, tensors: Iterable[tuple[str, Tensor]]) -> None:
    """Block-FP8 weights stay so. Layers that the decoder lacks, such as an unused MTP layer, are skipped."""
    places = dict(places_in(decoder))
    narrow: dict[tuple[nn.Module, str], bool] = {}
    seen = set()
    for published, tensor in tensors:
        name = _rename(published)
        weight = name.removesuffix(_SCALE)
        if (place := places.get(weight)) is None:
            if not _is_spare(published, len(decoder.model.layers)):
                raise ValueError(f"the checkpoint has {published}, for which the model has no place")
            continue
        is_scale, is_fp8 = name != weight, tensor.dtype == _FP8
        if not tensor.is_floating_point() or (
            tensor.itemsize == 1 and tensor.dtype != (_E8M0 if is_scale else _FP8)
        ):
            raise ValueError(
                f"{published} is {tensor.dtype}: Tilewright takes floats, "
                f"weights in {_FP8} and scales in {_E8M0}"
            )
        if narrow.setdefault(place[:2], is_scale or is_fp8) != (is_scale or is_fp8):
            raise ValueError(f"{published} is {tensor.dtype}, but only some of what it belongs with is FP8")
        if is_scale or is_fp8:
            _make_fp8(place, published)
        _copy(tensor, published, _scales(place) if is_scale else place)
        seen.add(name)
    wanted = {*places, *(name + _SCALE for name, place in places.items() if narrow.get(place[:2]))}
    if missing := wanted - seen:
        raise ValueError(
            f"the checkpoint lacks {units.count(len(missing), 'tensor')}, such as {min(missing)}"
        )


def _rename(name: str) -> str:
    for published, ours in _RENAMED.items():
        name = name.replace(published, ours)
    return name


def _is_spare(name: str, layers: int) -> bool:
    layer = re.match(r"model\.layers\.(\d+)\.", name)
    return bool(_SPARE.match(name) or (layer and int(layer[1]) >= layers))


def places_in(decoder: Decoder) -> Iterator[tuple[str, _Place]]:
    """The tensors that it needs, by name, apart from any scales."""
    for path, module in decoder.named_modules():
        for leaf, weight in module.named_parameters(recurse=False):
            names, shape = [f"{path}.{leaf}"], tuple(weight.shape)
            if leaf.endswith(_SCALE):
                continue
            if path.endswith(".experts"):
                kinds = leaf.removesuffix("_proj").split("_")
                names = [f"{path}.{e}.{kind}_proj.weight" for e in range(len(weight)) for kind in kinds]
                shape = (shape[1] // len(kinds), shape[2])
            elif path.endswith(".conv1d"):
                names = [f"{path.removesuffix('conv1d')}{kind}_conv1d.weight" for kind in "qkv"]
                shape = (shape[0] // 3, *shape[1:])
            yield from ((name, _Place(module, leaf, part, shape)) for part, name in enumerate(names))


def _scales(place: _Place) -> _Place:
    return place._replace(
        leaf=place.leaf + _SCALE, shape=tuple(-(-size // FP8_BLOCK) for size in place.shape)
    )


def _make_fp8(place: _Place, name: str) -> None:
    weight, scales = place.module.get_parameter(place.leaf), _scales(place)
    if hasattr(place.module, scales.leaf):
        return
    if not isinstance(place.module, nn.Linear) and not place.leaf.endswith("_proj"):
        raise ValueError(f"FP8 is not implemented for {name}")
    weight.data = torch.empty_like(weight, dtype=_FP8)
    *stack, rows, _ = weight.shape
    room = torch.empty(*stack, rows // place.shape[0] * scales.shape[0], scales.shape[1], dtype=torch.float32)
    place.module.register_parameter(scales.leaf, nn.Parameter(room, requires_grad=False))


def _copy(tensor: Tensor, name: str, place: _Place) -> None:
    if tensor.shape != place.shape:
        raise ValueError(f"{name} is {list(tensor.shape)}, but the model needs {list(place.shape)}")
    place.module.get_parameter(place.leaf).data.view(-1, *place.shape)[place.part] = tensor
