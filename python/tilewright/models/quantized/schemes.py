"""What a checkpoint's `quantization_config` declares. Which matrices are quantised, its tensors say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.models.settings import interpreting, require

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Scheme:
    method: str
    blocks: tuple[tuple[int, int], ...] = ()  # the rows and columns that may share a scale
    is_symmetric: bool = True  # whether no integers have zero points
    zeros_less_one: bool = False  # as GPTQ first stored them
    bits: frozenset[int] = frozenset()  # the sizes of the integers that are packed into words


def settings_of(config: Any) -> dict[str, Any]:
    """Of a model's config, or of the dict that it is made from. Empty if the model is not quantised."""
    members = config if isinstance(config, dict) else vars(config)
    if found := members.get("quantization_config"):
        return dict(found if isinstance(found, dict) else found.to_dict())
    return settings_of(members["text_config"]) if members.get("text_config") else {}


def method_of(settings: Settings) -> Any:
    method = settings.get("quant_method") or ("modelopt" if "quant_algo" in settings else None)
    return getattr(method, "value", method)


def scheme_of(settings: Settings) -> Scheme:
    """Refuses, by name, what we would not honour."""
    require("quant_method", method_of(settings), *METHODS)
    with interpreting("quantization_config"):
        return METHODS[method_of(settings)](settings)


def _require(settings: Settings, name: str, *implemented: object) -> Any:
    """Gives the setting, which is the first of them by default."""
    value = implemented[0] if settings.get(name) is None else settings[name]
    value = getattr(value, "value", value)
    value = value.lower() if isinstance(value, str) else value
    require(name, value, *implemented)
    return value


def _block(name: str, sides: Any) -> tuple[int, int]:
    if not isinstance(sides, list | tuple) or [isinstance(x, int) and x > 0 for x in sides] != [True, True]:
        raise ValueError(f"{name} must give two positive sizes for a block, not {sides!r}")
    return sides[0], sides[1]


def _groups(settings: Settings, default: int | None = None) -> tuple[tuple[int, int], ...]:
    size = settings.get("group_size", default)
    return () if size in (None, -1) else (_block("group_size", (1, size)),)


def _fp8(settings: Settings) -> Scheme:
    _require(settings, "activation_scheme", "dynamic", "static")
    _require(settings, "expert_dtype", "fp8", "fp4")
    usual = (1, 32) if method_of(settings) == "mxfp8" else (128, 128)
    return Scheme("fp8", (_block("weight_block_size", settings.get("weight_block_size") or usual),))


def _compressed_tensors(settings: Settings) -> Scheme:
    formats = [
        f"{name}-quantized" for name in ("pack", "int", "float", "naive", "nvfp4-pack", "mxfp4-pack", "mxfp8")
    ]
    _require(settings, "format", *formats, "mixed-precision")
    _require(settings.get("sparsity_config") or {}, "format", "dense")
    if settings.get("transform_config"):
        raise ValueError("a transform_config is not implemented: Tilewright does not rotate activations")
    blocks, is_symmetric, bits = list[tuple[int, int]](), True, set[int]()
    for group in (settings.get("config_groups") or {}).values():
        if isinstance(group, Mapping) and (weights := group.get("weights")):
            _require(group, "format", *formats)
            _require(weights, "type", "int", "float")
            bits.add(_require(weights, "num_bits", 8, 4))
            _require(weights, "strategy", "tensor", "channel", "group", "tensor_group", "block")
            blocks += _groups(weights)
            if sides := weights.get("block_structure"):
                blocks.append(_block("block_structure", sides))
            is_symmetric &= weights.get("symmetric", True)
    return Scheme("compressed-tensors", tuple(blocks), is_symmetric, bits=frozenset(bits))


def _modelopt(settings: Settings) -> Scheme:
    settings, algorithms = settings.get("quantization", settings), ("nvfp4", "w4a16_nvfp4", "fp8")
    if _require(settings, "quant_algo", *algorithms, "mixed_precision") == "mixed_precision":
        for layer in (settings.get("quantized_layers") or {}).values():
            _require(layer, "quant_algo", *algorithms)
    return Scheme("modelopt")


def _gptq(settings: Settings) -> Scheme:
    _require(settings, "bits", 4)
    # A pattern with "-:" only leaves layers in floats. Any other may give them settings of their own.
    for pattern, own in (settings.get("dynamic") or {}).items():
        if isinstance(own, Mapping) and not pattern.startswith("-:"):
            for name, value in own.items():
                require(f"dynamic[{pattern!r}].{name}", value, settings.get(name))
    _require(settings, "is_marlin_format", False)
    kind = _require(
        settings, "checkpoint_format" if "checkpoint_format" in settings else "format", "gptq", "gptq_v2"
    )
    return Scheme("gptq", _groups(settings, 128), settings.get("sym", True), zeros_less_one=kind == "gptq")


def _awq(settings: Settings) -> Scheme:
    _require(settings, "bits", 4)
    for name in ("version", "format"):
        _require(settings, name, "gemm")
    _require(settings, "zero_point", True)
    return Scheme("awq", _groups(settings, 128), is_symmetric=False)


METHODS: dict[str, Callable[[Settings], Scheme]] = {
    "fp8": _fp8,
    "mxfp8": _fp8,
    "mxfp4": lambda _: Scheme("mxfp4"),
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "gptq": _gptq,
    "awq": _awq,
}
