"""One layer of a decoder."""

from torch import Tensor

from tilewright.models.batch import Batch
from tilewright.models.delta import DeltaAttention
from tilewright.models.feed_forward import MLP, MoE
from tilewright.models.latent import LatentAttention
from tilewright.models.modules import Part, RMSNorm

Result = Tensor | tuple[Tensor | None, ...]


def hidden_states_in(result: Result) -> Tensor:
    """Where transformers returns attention's weights or the chosen keys too, we return None for them."""
    if isinstance(result, Tensor):
        return result
    hidden_states, *others = result
    if hidden_states is None or any(other is not None for other in others):
        raise ValueError(
            "a hook on a layer or its self_attn may replace only the hidden states in its result"
        )
    return hidden_states


class Block(Part):
    input_layernorm: RMSNorm
    self_attn: LatentAttention | DeltaAttention
    post_attention_layernorm: RMSNorm
    mlp: MLP | MoE

    returns_keys = False  # as GLM's does

    def forward(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Result:
        """x is laid out as `batch` says, and `caches` are this layer's own."""
        attended = self.self_attn(hidden_states=self.input_layernorm(x), batch=batch, caches=caches)
        x = x + hidden_states_in(attended)
        x = x + self.mlp(self.post_attention_layernorm(x))
        return (x, None) if self.returns_keys else x
