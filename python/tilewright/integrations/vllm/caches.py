"""Asks vLLM for each layer's cache, and reads its block tables."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backend import AttentionBackend, AttentionMetadataBuilder
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import MLAAttentionSpec

from tilewright.models.batch import Batch
from tilewright.models.sequences import PAGE
from tilewright.models.step import Step, in_blocks


class _Builder(AttentionMetadataBuilder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        return common_attn_metadata


class _Backend(AttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "TILEWRIGHT"

    @staticmethod
    def get_builder_cls() -> type:
        return _Builder


class _RecurrentBackend(_Backend):
    @classmethod
    def is_ssm(cls) -> bool:
        return True


class Pages(AttentionLayerBase):
    """A block holds a page of each of a layer's pools, such as its latent rows and its indexer's keys."""

    def __init__(self, examples: list[Tensor]) -> None:
        self._examples = examples

    @property
    def width(self) -> int:
        """The items that a token takes."""
        return sum(x.shape[2:].numel() for x in self._examples)

    def get_attn_backend(self) -> type:
        return _Backend

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        rows = vllm_config.cache_config.block_size
        spec = MLAAttentionSpec(rows, num_kv_heads=1, head_size=self.width, dtype=self._examples[0].dtype)
        return FullAttentionManager.layer_config(spec)

    def bind_kv_cache(self, kv_cache: Tensor) -> None:
        self.kv_cache, self.caches = kv_cache, in_blocks(kv_cache[:, 0], self._examples)

    def batch(self, step: Step, table: Tensor) -> Batch:
        return step.in_pages(table, self.caches[0].shape[1])

    def begin(self, step: Step, table: Tensor) -> None:
        pass

    def accept(self, step: Step, table: Tensor, accepted: list[int]) -> None:
        pass


class Pool(Pages):
    """One pool of a traced model. A page of compressed entries has fewer rows than it stands for tokens."""

    def __init__(self, example: Tensor) -> None:
        super().__init__([example])
        self._page = example.shape[1:]
        self.block_bytes = PAGE * self.width * example.itemsize

    @property
    def width(self) -> int:
        return -(-self._page.numel() // PAGE)

    def bind_kv_cache(self, kv_cache: Tensor) -> None:
        pages = kv_cache.view(len(kv_cache), -1)[:, : self._page.numel()]
        self.kv_cache, self.caches = kv_cache, [torch.unflatten(pages, 1, self._page)]


class States(MambaBase):
    """A block holds one state. Between steps, that after n tokens is in column (n - 1) // span of the table.

    Prefix caching relies on that, and finds there the state at the end of each span. Without it there is one
    span. The columns that follow are for the states after drafts.
    """

    mamba_type = MambaAttentionBackendEnum.GDN_ATTN

    def __init__(self, examples: list[Tensor], config: Any) -> None:
        self._examples, self._config = examples, config

    def get_attn_backend(self) -> type:
        return _RecurrentBackend

    def get_state_shape(self) -> list[tuple[int, ...]]:
        return [tuple(example.shape[1:]) for example in self._examples]

    def get_state_dtype(self) -> tuple[torch.dtype, ...]:
        return tuple(example.dtype for example in self._examples)

    @property
    def caches(self) -> list[Tensor]:
        return list(self.kv_cache)

    def batch(self, step: Step, table: Tensor) -> Batch:
        firm = torch.tensor(step.lengths) - torch.tensor(step.drafts)
        columns = self._column(firm)[:, None] + torch.arange(self._config.num_speculative_tokens + 1)
        return step.in_slots(table.gather(1, columns))

    def begin(self, step: Step, table: Tensor) -> None:
        """Moves each request's state to where the step will leave it."""
        for b, (count, length, drafts) in enumerate(zip(step.counts, step.lengths, step.drafts, strict=True)):
            self._copy(table, b, self._column(length - count), self._column(length - drafts))

    def accept(self, step: Step, table: Tensor, accepted: list[int]) -> None:
        """Keeps the state after each request's last accepted draft, and any that ends a span."""
        for b, count in enumerate(accepted):
            firm = step.lengths[b] - step.drafts[b]
            for j in range(1, count + 1):
                if j == count or self._column(firm + j) < self._column(firm + j + 1):
                    self._copy(table, b, self._column(firm) + j, self._column(firm + j))

    def _column(self, length: Any) -> Any:
        return (length - 1) // self._config.cache_config.mamba_block_size

    def _copy(self, table: Tensor, request: int, source: int, target: int) -> None:
        if source != target:
            for cache in self.kv_cache:
                cache[table[request, target]] = cache[table[request, source]] if source >= 0 else 0
