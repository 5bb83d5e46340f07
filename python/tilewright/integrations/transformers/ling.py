"""Ling-3.0's config.json as it is published, which transformers' class would refuse or misread."""

from types import ModuleType
from typing import Any

from tilewright.models.settings import check_settings

_FLOATS = ("kda_lower_bound", "routed_scaling_factor", "attention_dropout")
_LIMITS = ("expert_swiglu_limit_list", "share_expert_swiglu_limit_list")


def install(configuration: ModuleType) -> None:
    """Changes that class itself, since a registered subclass would also shadow the remote code of Ling 2."""
    native = configuration.BailingHybridConfig

    def from_dict(cls: Any, /, config_dict: dict[str, Any], **options: Any) -> Any:
        made = super(native, cls).from_dict(_translate(config_dict, native), **options)
        config = made[0] if isinstance(made, tuple) else made
        for key in set(_LIMITS) - set(options):  # its constructor takes no limit for the MTP layer
            limits = getattr(config, key)
            setattr(config, key, limits + [x or 0 for x in (config_dict.get(key) or [])[len(limits) :]])
        return made

    native.from_dict = classmethod(from_dict)


def _translate(config_dict: dict[str, Any], native: Any) -> dict[str, Any]:
    check_settings(native.model_type, config_dict)
    settings: dict[str, Any] = config_dict | {
        key: float(config_dict[key]) for key in _FLOATS if type(config_dict.get(key)) is int
    }
    if settings.get("kda_lower_bound", 0) is None:  # which selects the unbounded gate
        del settings["kda_lower_bound"]
        settings["kda_safe_gate"] = False
    layers = settings.get("num_hidden_layers", native.num_hidden_layers)
    group = settings.get("layer_group_size", native.layer_group_size)
    if group < 1:
        raise ValueError(f"layer_group_size must be positive, not {group}")
    if settings.get("layer_types") is None:  # the layers after the last whole group are MLA too
        latent = [(i + 1) % group == 0 or i >= layers // group * group for i in range(layers)]
        settings["layer_types"] = ["full_attention" if mla else "linear_attention" for mla in latent]
    for key in _LIMITS:  # a list may stop short, or go on to the MTP layer
        if settings.get(key) is not None:
            settings[key] = [limit or 0 for limit in [*settings[key], *[0] * layers][:layers]]
    return settings
