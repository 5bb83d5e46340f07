"""What differs among the releases of transformers that we take."""

import importlib.util
from collections.abc import Container
from typing import Any

from transformers import CONFIG_MAPPING, __version__, cache_utils
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import output_capturing

# The field of a model's output that has its cache.
CACHE = "cache" if "cache" in BaseModelOutputWithPast.__dataclass_fields__ else "past_key_values"

# What stands in a cache for a layer that keeps nothing, if the release has that.
EMPTY_LAYERS: tuple[type, ...] = (cache_utils.DummyLayer,) if hasattr(cache_utils, "DummyLayer") else ()

_RELEASE = tuple(map(int, __version__.split(".")[:2]))

# Layers of a cache with more than keys and values, from the release on whose code our replacements stand for.
STATEFUL_LAYERS: tuple[type, ...] = ()
if _RELEASE >= (5, 27):
    STATEFUL_LAYERS = (
        cache_utils.LinearAttentionLayer,
        cache_utils.LinearAttentionAndFullAttentionLayer,
        cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
        cache_utils.DynamicCompressedLayer,
        cache_utils.DynamicSlidingWindowCompressedLayer,
    )


def check_ling() -> None:
    if "bailing_hybrid" not in CONFIG_MAPPING:
        raise _too_old("Ling-3.0")


def check_gguf() -> None:
    if importlib.util.find_spec("gguf") is None:
        raise ValueError("reading a GGUF file needs the gguf package: pip install -U 'tilewright[torch]'")
    if _RELEASE < (5, 27):
        raise _too_old("Reading a GGUF file", "5.27")


def wanted_states(decoder: Any, count: int, option: bool | int | list[int] | None) -> Container[int]:
    """Which of the `count` hidden states `output_hidden_states` asks for."""
    if option is None or isinstance(option, bool):
        return range(count if option else 0)
    if not hasattr(output_capturing, "selected_hidden_states"):  # there the numbers mean other layers
        raise _too_old("Choosing layers in output_hidden_states")
    selected: Any = output_capturing.selected_hidden_states(option)
    return output_capturing.resolve_hidden_states_indices(decoder, selected, count)


def _too_old(feature: str, release: str = "5.25") -> ValueError:
    return ValueError(f"{feature} needs transformers {release} or later, but {__version__} is installed")
