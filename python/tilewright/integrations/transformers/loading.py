"""From a checkpoint's name to an accelerated model: all of it, or one rank's share."""

from typing import Any

import transformers
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from tilewright.integrations.transformers._accelerate import replace_layers
from tilewright.models.group import Group
from tilewright.models.parallel import expert_bounds, keep_experts
from tilewright.models.settings import ARCHITECTURES, check_settings, unknown_architecture
from tilewright.tools import units

_ELSEWHERE = "on_another_rank"


def read_config(name: str, **options: Any) -> Any:
    """Refuses a model that we cannot run, before any weights are fetched."""
    settings, _ = transformers.PreTrainedConfig.get_config_dict(name, **options)
    if not settings:
        raise ValueError(f"{name} has no config.json")
    if settings.get("model_type") not in ARCHITECTURES:
        raise unknown_architecture((settings.get("architectures") or [settings.get("model_type")])[0])
    check_settings(settings["model_type"], settings)
    return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)


def load(name: str, **options: Any) -> Any:
    models: Any = transformers.AutoModelForCausalLM
    options = {"trust_remote_code": False} | options
    model, report = models.from_pretrained(name, output_loading_info=True, **options)
    # transformers has filled both kinds with random numbers.
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} lacks {units.count(len(missing), 'tensor')}, such as {min(missing)}")
    if misfits := report["mismatched_keys"]:
        key, found, wanted = min(misfits)
        raise ValueError(f"{key} is {list(found)} in {name}, but the model needs {list(wanted)}")
    replace_layers(model)
    return model


def load_share(name: str, group: Group, **options: Any) -> Any:
    """transformers builds a model without storage, and then reads only the tensors that have a place in it.

    So the other ranks' experts lose their room in the model, and their tensors get a name that has no place.
    """
    bounds = expert_bounds(read_config(name, **options).num_local_experts, group.size)
    own = range(*bounds[group.rank : group.rank + 2])

    def shrink(parent: nn.Module, attribute: str, decoder: Any) -> None:
        if attribute == "model":
            for layer in decoder.layers:
                if experts := getattr(layer.mlp, "experts", None):
                    keep_experts(experts, own)
            decoder._keys_to_ignore_on_load_unexpected.add(_ELSEWHERE)  # its parent gathers these

    others = rf"\.experts\.(?!(?:{'|'.join(map(str, own))})\.)\d+\."
    with register_module_module_registration_hook(shrink):
        return load(name, key_mapping={others: f".{_ELSEWHERE}."}, **options)
