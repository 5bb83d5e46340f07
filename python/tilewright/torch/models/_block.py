"""One layer of a decoder."""

from typing import cast

from torch import Tensor

from tilewright.torch.models._batch import Batch
from tilewright.torch.models._delta import DeltaAttention
from tilewright.torch.models._feed_forward import MLP, MoE
from tilewright.torch.models._latent import LatentAttention
from tilewright.torch.models._modules import Adopter, RMSNorm


class Block(Adopter):
    input_layernorm: RMSNorm
    self_attn: LatentAttention | DeltaAttention
    post_attention_layernorm: RMSNorm
    mlp: MLP | MoE

    def forward(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Tensor:
        """x is [T, hidden], and `caches` are this layer's own."""
        x = x + self.self_attn(self.input_layernorm(x), batch, caches)
        return cast(Tensor, x + self.mlp(self.post_attention_layernorm(x)))
