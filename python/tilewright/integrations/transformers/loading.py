"""From a checkpoint's name to an accelerated model: all of it, or one rank's share."""

from typing import Any

import transformers
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tilewright.integrations.transformers._accelerate import accelerate_in_place
from tilewright.integrations.transformers.quantized.quantizer import quantizing
from tilewright.integrations.transformers.releases import check_ling
from tilewright.models.group import Group
from tilewright.models.parallel import expert_bounds, keep_experts
from tilewright.models.quantized.schemes import scheme_of, settings_of
from tilewright.models.settings import ARCHITECTURES, LING, check_settings, interpreting, unknown_architecture
from tilewright.tools import units

_ELSEWHERE = "on_another_rank"
_MOST_LAYERS = 10_000
# Types whose only class with a head takes images too, and its attribute for their encoder.
_TOWERS = {"glm5_next": "visual"}


def read_config(name: str, **options: Any) -> Any:
    """Refuses a model that we cannot run, before any weights are fetched."""
    with interpreting(f"the config.json of {name}"):
        return _config_from(name, transformers.PreTrainedConfig.get_config_dict(name, **options)[0])


def _config_from(name: str, settings: dict[str, Any]) -> Any:
    if not settings:
        raise ValueError(f"{name} has no config.json")
    for key, count in settings.items():  # transformers makes lists of these lengths
        if key.endswith(("layers", "dense_replace")) and isinstance(count, int) and abs(count) > _MOST_LAYERS:
            raise ValueError(
                f"{name} has {key}={count}, but a model may have at most {_MOST_LAYERS:,} layers"
            )
    if quantization := settings_of(settings):
        scheme_of(quantization)
    kind = settings.get("model_type", "")
    if ARCHITECTURES.get(kind) == LING:
        check_ling()
    if kind in ARCHITECTURES:
        check_settings(kind, settings)
    elif kind not in {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *_TOWERS}:
        raise ValueError(
            f"{name} has the model_type {kind!r}, for which transformers has no causal language model"
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(settings)


def load(name: str, quantize: str | None = None, **options: Any) -> Any:
    """A model for text alone. With `quantize`, each matrix is quantised as it is read."""
    with quantizing(quantize):
        model, report = _read_model(
            name, {"trust_remote_code": False, "ignore_mismatched_sizes": True} | options
        )
    # transformers has filled both kinds with random numbers.
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} lacks {units.count(len(missing), 'tensor')}, such as {min(missing)}")
    if misfits := report["mismatched_keys"]:
        key, found, wanted = min(misfits)
        raise ValueError(f"{key} is {list(found)} in {name}, but the model needs {list(wanted)}")
    endings = "weight_scale", "weight_scale_inv", "_proj.scale"
    scales = [key for key in report["unexpected_keys"] if key.endswith(endings)]
    if scales and not settings_of(model.config):
        raise ValueError(f"{name} has {min(scales)}, but its config has no quantization_config for that")
    accelerate_in_place(model, quantize)
    return model


def _read_model(name: str, options: dict[str, Any]) -> Any:
    if config := options.get("config"):
        kind = config.model_type
    else:
        kind = transformers.PreTrainedConfig.get_config_dict(name, **options)[0].get("model_type")
    tower = _TOWERS.get(kind)
    models: Any = transformers.AutoModelForImageTextToText if tower else transformers.AutoModelForCausalLM

    def leave_out(parent: nn.Module, attribute: str, module: Any) -> Any:
        if attribute != tower:
            return None
        empty = nn.Identity()
        vars(empty)["_keys_to_ignore_on_load_unexpected"] = {rf"(^|\.){tower}\."}  # its parent gathers these
        return empty

    with register_module_module_registration_hook(leave_out):
        try:
            return models.from_pretrained(name, output_loading_info=True, **options)
        except NotImplementedError as error:  # it compares tied weights, even one that it has left unread
            if "aten::equal" not in str(error):
                raise
            raise ValueError(f"{name} has a tied weight whose shape does not fit its config") from error


def load_share(name: str, group: Group, **options: Any) -> Any:
    """transformers builds a model without storage, and then reads only the tensors that have a place in it.

    So the other ranks' experts lose their room in the model, and their tensors get a name that has no place.
    """
    config = read_config(name, **options)
    if config.model_type not in ARCHITECTURES:
        raise unknown_architecture((config.architectures or [config.model_type])[0], " on many ranks")
    bounds = expert_bounds(config.num_local_experts, group.size)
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
