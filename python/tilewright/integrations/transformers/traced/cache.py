"""The cache that a model's code gets while it is traced."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import SymInt, Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tilewright.integrations.transformers.releases import EMPTY_LAYERS, STATEFUL_LAYERS
from tilewright.integrations.transformers.traced.kept import KeysAndValues
from tilewright.models.traced import plug_ins
from tilewright.torch.aten.tensors import Unsupported, need

KNOWN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, *EMPTY_LAYERS, *STATEFUL_LAYERS)

current_cache: ContextVar["TracedCache"] = ContextVar("cache")

_RECURRENT = "it has a recurrent layer that no operator replaces"
_COMPRESSED = "it has a compressed cache that no operator replaces"


@dataclass(frozen=True)
class Opaque:
    """Stands for a tensor that only a replacement may use."""

    why: str

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(self.why)

    def __getitem__(self, _index: object) -> NoReturn:
        raise Unsupported(self.why)

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        raise Unsupported("it computes with a state or a mask that only our operators can read")


@dataclass(frozen=True)
class HeldState(Opaque):
    layer: int
    part: int
    is_updated: bool = False


COMPRESSION_MASK = Opaque(_COMPRESSED)


class TracedCache(DynamicCache):
    """Its length is unknown, and what it returns is good only for attention and for replacements."""

    def __init__(self, config: Any, past: SymInt, like: Tensor) -> None:
        super().__init__(config=config)
        for layer in self.layers:
            need(type(layer) in KNOWN_LAYERS, f"its cache has a {type(layer).__name__}")
            if type(layer) in STATEFUL_LAYERS:  # its own state would look like that of an empty cache
                for name in _CONTENTS:
                    if name in vars(layer):
                        setattr(layer, name, Opaque("it reads a layer of its cache directly"))
        self.past, self.like = past, like
        self.is_eager = config.get_text_config()._attn_implementation == "eager"
        self.cached: dict[int, KeysAndValues] = {}

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self.past

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[Any, int]:
        return self.past + query_length, 0

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        need(layer_idx not in self.cached, "it writes to a layer of its cache twice")
        for x in (key_states, value_states):
            need(x.ndim == 4 and x.shape[2] == 1, "its cache is not [batch, heads, tokens, size]")
        keys, values = ((int(x.shape[1]), int(x.shape[3])) for x in (key_states, value_states))
        layer = KeysAndValues(layer_idx, keys, values, (key_states.dtype, value_states.dtype))
        self.cached[layer_idx] = layer
        return (
            plug_ins.cached(key_states[:, :, 0], self.past + 1, layer_idx, layer.names[0]),
            plug_ins.cached(value_states[:, :, 0], self.past + 1, layer_idx, layer.names[1]),
        )

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> Any:
        return HeldState(_RECURRENT, layer_idx, state_idx)

    def update_recurrent_state(
        self, recurrent_states: Any, layer_idx: int, state_idx: int = 0, **kwargs: Any
    ) -> Any:
        updated = HeldState(_RECURRENT, layer_idx, state_idx, is_updated=True)
        need(isinstance(recurrent_states, HeldState) and recurrent_states == updated, _RECURRENT)
        return updated

    def _recurrent(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(_RECURRENT)

    def _compressed(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(_COMPRESSED)

    get_conv_state = update_conv_state = has_previous_state = _recurrent
    get_compression_tail = update_compressed_states = _compressed


_CONTENTS = (
    *("conv_states", "recurrent_states", "has_previous_state", "cumulative_length_linear"),
    *("is_conv_states_initialized", "is_recurrent_states_initialized"),
    *("compressed_states", "compression_tails"),
)
