"""Any causal model of transformers' that compiles whole, as a model that vLLM can load and call."""

import copy
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from vllm.forward_context import get_forward_context

from tilewright.integrations.transformers.loading import load
from tilewright.integrations.transformers.traced.served import ServedStep
from tilewright.integrations.vllm import memory
from tilewright.integrations.vllm.caches import Pool
from tilewright.models.sequences import PAGE
from tilewright.models.step import Step


class Traced(nn.Module):
    """Its step ends in logits. What vLLM takes for a token's hidden state is the number of its row there.

    Recurrent states lie outside vLLM's blocks, in a slot for each request that may run at once. vLLM would
    lay them over the pages, and the arguments that a kernel writes may not overlap.
    """

    supports_mrope = True  # on text, all of its axes have the same positions

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self._config = vllm_config.model_config
        tokens = vllm_config.scheduler_config.max_num_batched_tokens
        self._step = ServedStep(_load(vllm_config), tokens, self._config.max_model_len)
        self._slot_count = vllm_config.scheduler_config.max_num_seqs
        if self._step.slot_bytes and vllm_config.cache_config.enable_prefix_caching:
            raise ValueError("the model keeps a state for each request: give --no-enable-prefix-caching")
        # To vLLM each pool is a layer. So each is contiguous, and all have one table of pages.
        # Without any, vLLM would neither describe its batches nor split prompts.
        pools = enumerate(self._step.empty_pools or [torch.empty(0, PAGE, 1)])
        self.layers = {f"model.layers.{number}.pool": Pool(pool) for number, pool in pools}
        vllm_config.compilation_config.static_forward_context.update(self.layers)
        self.kept = torch.zeros(1, dtype=torch.int64)  # the tokens of the next step that need logits
        self.slots = torch.zeros(1, 1, dtype=torch.int64)  # of its requests

    def bytes_for_pages(self, cache: int) -> int:
        """What the slots leave of the cache. Pages that no request could fill would never be used."""
        if not self._step.slot_bytes:
            return cache
        blocks = self._slot_count * -(-self._config.max_model_len // PAGE) + 1  # vLLM keeps one empty
        most = blocks * sum(layer.block_bytes for layer in self.layers.values())
        return min(memory.without_slots(cache, self._slot_count, self._step.slot_bytes), most)

    def get_mrope_input_positions(self, *unused: Any) -> NoReturn:
        raise NotImplementedError("a traced step makes its own positions")

    def embed_input_ids(self, input_ids: Tensor) -> NoReturn:
        raise NotImplementedError("a traced step starts from token ids")

    def forward(self, input_ids: Tensor, positions: Tensor, **unused: Any) -> Tensor:
        first, *others = (get_forward_context().attn_metadata[name] for name in self.layers)
        assert all(other.block_table_tensor is first.block_table_tensor for other in others)
        step = Step(first.query_start_loc.diff().tolist(), first.seq_lens.tolist())
        batch = step.in_pages(first.block_table_tensor, PAGE)
        batch.slots = self.slots
        self._logits = self._step(input_ids, batch, self._pools, self.kept)
        rows = torch.full((len(input_ids),), len(self.kept))  # out of range, where there are no logits
        rows[self.kept] = torch.arange(len(self.kept))
        return rows

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self._logits[hidden_states]

    def warm_up(self) -> None:
        """Runs the last position that a request may reach, so that no request can end the server there."""
        self._pools = [pool for layer in self.layers.values() for pool in layer.caches]
        self._step.make_slots(self._slot_count)
        zero, length = torch.zeros(1, dtype=torch.int64), self._config.max_model_len
        batch = Step([1], [1]).in_pages(zero[None], PAGE)
        batch.positions, batch.slots = batch.positions + length - 1, self.slots
        try:
            width = self._step(zero, batch, self._pools, zero).shape[1]
        except IndexError as error:
            raise ValueError(f"the model has too few positions for --max-model-len={length}") from error
        if width != (size := self._config.get_vocab_size()):
            raise ValueError(f"the model gives {width} logits, but its config has a vocabulary of {size}")


def _load(vllm_config: Any) -> Any:
    model = vllm_config.model_config
    config = copy.deepcopy(model.hf_config)
    if model.disable_sliding_window:  # vLLM has made it None, which some models' code does not take
        config.get_text_config().sliding_window = model.max_model_len
    return load(
        model.model,
        config=config,
        dtype=model.dtype,
        revision=model.revision,
        code_revision=model.code_revision,
        trust_remote_code=model.trust_remote_code,
        token=model.hf_token,
        cache_dir=vllm_config.load_config.download_dir,
    )
