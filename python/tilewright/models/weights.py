"""Fills a decoder from a checkpoint's tensors, as an engine reads them: one at a time, in any order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor, nn

from tilewright.models.arena import Arena
from tilewright.models.decoder import Decoder
from tilewright.models.quantized.layouts import UNUSED, read_matrix, split_name
from tilewright.models.quantized.matrices import join
from tilewright.models.quantized.schemes import Scheme
from tilewright.tools import units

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
    """Quantised weights stay packed. Layers that the decoder lacks, such as an MTP layer, are skipped."""
    places, scheme = dict(places_in(decoder)), decoder.scheme
    copied: dict[str, str] = {}  # the published name of each
    stored: dict[str, dict[str, Tensor]] = defaultdict(dict)  # quantised matrices' tensors, by their roles
    for published, tensor in tensors:
        name, role = (own, "") if (own := _rename(published)) in places else split_name(own)
        if name not in places:
            if not _is_spare(published, len(decoder.model.layers)):
                raise ValueError(f"the checkpoint has {published}, for which the model has no place")
        elif not role and tensor.is_floating_point() and tensor.itemsize > 1:
            _copy(tensor, published, places[name])
            copied[name] = published
        elif scheme is None:
            raise ValueError(f"{published} is quantised, but the model's config has no quantization_config")
        else:
            stored[name][role] = tensor
    if missing := places.keys() - copied.keys() - stored.keys():
        raise ValueError(
            f"the checkpoint lacks {units.count(len(missing), 'tensor')}, such as {min(missing)}"
        )
    if scheme is not None:
        _pack(places, copied, stored, scheme)


def _pack(
    places: dict[str, _Place], copied: dict[str, str], stored: dict[str, dict[str, Tensor]], scheme: Scheme
) -> None:
    """Each parameter lets go of the checkpoint's tensors once it has its own copy."""
    sources, arena = defaultdict(list), Arena()
    for name, place in places.items():
        sources[place.module, place.leaf].append(name)
    for (module, leaf), names in sources.items():
        if stored.keys().isdisjoint(names):
            continue
        if wide := copied.keys() & names:
            raise ValueError(
                f"{copied[min(wide)]} is not quantised, but has scales or belongs with one that is"
            )
        room = module.get_parameter(leaf)
        matrix = join(names, lambda name: read_matrix(name, stored.pop(name), scheme), room.shape, arena)
        made = matrix.packed(room.dtype)
        module.register_parameter(leaf, nn.Parameter(made, requires_grad=False))


def _rename(name: str) -> str:
    for published, ours in _RENAMED.items():
        name = name.replace(published, ours)
    return name


def _is_spare(name: str, layers: int) -> bool:
    layer = re.match(r"model\.layers\.(\d+)\.", name)
    return bool(_SPARE.match(name) or UNUSED.fullmatch(name) or (layer and int(layer[1]) >= layers))


def places_in(decoder: Decoder) -> Iterator[tuple[str, _Place]]:
    """The tensors that it needs, by name, apart from any scales."""
    for path, module in decoder.named_modules():
        for leaf, weight in module.named_parameters(recurse=False):
            names, shape = [f"{path}.{leaf}"], tuple(weight.shape)
            if path.endswith(".experts"):
                kinds = leaf.removesuffix("_proj").split("_")
                names = [f"{path}.{e}.{kind}_proj.weight" for e in range(len(weight)) for kind in kinds]
                shape = (shape[1] // len(kinds), shape[2])
            elif path.endswith(".conv1d"):
                names = [f"{path.removesuffix('conv1d')}{kind}_conv1d.weight" for kind in "qkv"]
                shape = (shape[0] // 3, *shape[1:])
            yield from ((name, _Place(module, leaf, part, shape)) for part, name in enumerate(names))


def _copy(tensor: Tensor, name: str, place: _Place) -> None:
    if tensor.shape != place.shape:
        raise ValueError(f"{name} is {list(tensor.shape)}, but the model needs {list(place.shape)}")
    place.module.get_parameter(place.leaf).data.view(-1, *place.shape)[place.part] = tensor
