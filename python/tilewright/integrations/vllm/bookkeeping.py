"""The small C++ functions that vLLM's CPU runner calls, for builds of vLLM that have no C++.

They keep tables and pick tokens, and take no part in the model. Their arguments are vLLM's: `requests` gives
the row of the tables for each request in the batch, and `starts` where its tokens begin.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

from tilewright.integrations.sampling import draw


def install() -> None:
    functions: dict[str, Callable[..., Any]] = {
        "init_cpu_memory_env": lambda nodes: None,  # memory stays on whichever NUMA node first touches it
        "gather_block_table_cpu": _gather_tables,
        "compute_slot_mapping_cpu": lambda *args: None,  # our model reads only the tables
        "prepare_prefill_inputs_cpu": _read_prompts,
        "prepare_pos_seq_lens_cpu": _count_positions,
        "combine_sampled_and_draft_tokens_cpu": _read_sampled,
        "get_prompt_logprobs_token_ids_cpu": _following_tokens,
        "post_update_cpu": _record,
        "apply_logit_bias_cpu": _bias,
        "cpu_topk_topp_exact": _keep_likeliest,  # on x86, and the next three elsewhere
        "cpu_topk_topp_sampling": _keep_likeliest,
        "cpu_topk_sampling": lambda logits, k: _keep_likeliest(logits, k, None),
        "cpu_topp_sampling": lambda logits, p: _keep_likeliest(logits, None, p),
        "gumbel_sample_cpu": _sample,
    }
    for name, function in functions.items():
        if not hasattr(torch.ops._C, name):
            setattr(torch.ops._C, name, function)


def _spans(requests: Tensor, starts: Tensor, computed: Tensor) -> Iterator[tuple[int, slice, slice]]:
    """Each request's row, and where its new tokens lie in the batch and in its own sequence."""
    bounds, done = starts.tolist(), computed.numpy()
    for b, row in enumerate(requests.tolist()):
        yield row, slice(*bounds[b : b + 2]), slice(done[row], done[row] + bounds[b + 1] - bounds[b])


def _gather_tables(tables: Tensor, out: Tensor, requests: Tensor, widths: Tensor, padded: int) -> None:
    for b, row in enumerate(requests.tolist()):
        width = widths.numpy()[row]
        out.numpy()[b, :width] = tables.numpy()[row, :width]


def _read_prompts(
    ids: Tensor,
    _: Tensor,
    requests: Tensor,
    starts: Tensor,
    tokens: Tensor,
    prompts: Tensor,
    computed: Tensor,
) -> None:
    for row, in_batch, own in _spans(requests, starts, computed):
        if own.start < prompts.numpy()[row]:
            ids.numpy()[in_batch] = tokens.numpy()[row, own]


def _count_positions(
    requests: Tensor, starts: Tensor, computed: Tensor, out: Tensor, lengths: Tensor
) -> None:
    for b, (_, in_batch, own) in enumerate(_spans(requests, starts, computed)):
        out.numpy()[in_batch], lengths.numpy()[b] = np.arange(own.start, own.stop), own.stop


def _read_sampled(
    ids: Tensor, requests: Tensor, sampled: Tensor, starts: Tensor, lengths: Tensor, prompts: Tensor, *_: Any
) -> Tensor:
    """Returns where each request's last token is."""
    last, rows = starts.numpy()[1:].astype(np.int64) - 1, requests.numpy()
    decoding = lengths.numpy() > prompts.numpy()[rows]
    ids.numpy()[last[decoding]] = sampled.numpy()[rows[decoding], 0]
    return torch.from_numpy(last)


def _following_tokens(
    count: int, starts: Tensor, requests: Tensor, computed: Tensor, tokens: Tensor
) -> Tensor:
    out = torch.zeros(count, dtype=torch.int64)
    for row, in_batch, own in _spans(requests, starts, computed):
        out[in_batch] = tokens[row, own.start + 1 : own.stop + 1]
    return out


def _record(
    requests: Tensor,
    computed: Tensor,
    last: Tensor,
    frequencies: None,
    sampled: Tensor,
    counts: Tensor,
    _: Tensor,
    starts: Tensor,
    tokens: Tensor,
    totals: Tensor,
) -> None:
    """A request has sampled one token, or none if its prompt goes on."""
    computed.numpy()[requests.numpy()] += np.diff(starts.numpy())
    rows, new = (x.numpy()[counts.numpy() > 0] for x in (requests, sampled[:, 0]))
    last.numpy()[rows, 0] = tokens.numpy()[rows, totals.numpy()[rows]] = new
    totals.numpy()[rows] += 1


def _bias(
    logits: Tensor,
    requests: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed: Tensor,
    bias_counts: Tensor,
    biased: Tensor,
    biases: Tensor,
    shortest: Tensor,
    stop_counts: Tensor,
    may_stop_early: Tensor,
    stops: Tensor,
    _: bool,
) -> None:
    """`allowed_token_ids`, `logit_bias` and `min_tokens`, which yields to a grammar that must end."""
    for x, row, position in zip(logits, requests.tolist(), positions.tolist(), strict=True):
        if count := int(allowed_counts[row]):
            x += torch.full_like(x, -torch.inf).index_fill_(0, allowed[row, :count].long(), 0)
        count = int(bias_counts[row])
        x.index_add_(0, biased[row, :count], biases[row, :count])
        if position + 1 < shortest[row]:
            going_on = x.index_fill(0, stops[row, : int(stop_counts[row])].long(), -torch.inf)
            if not (may_stop_early[row] and going_on.isneginf().all()):
                x.copy_(going_on)


def _keep_likeliest(logits: Tensor, k: Tensor | None, p: Tensor | None) -> None:
    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p, allow_cpu_sync=True))


def _sample(
    logits: Tensor, requests: Tensor, temperatures: Tensor, seeds: Tensor, positions: Tensor, *_: Any
) -> Tensor:
    """The logits are already divided by the temperature."""
    chosen = logits.float().numpy().argmax(axis=1)
    for b, row in enumerate(requests.tolist()):
        if temperatures.numpy()[row]:
            chosen[b] = draw(logits[b], int(seeds[row]), int(positions[b]))
    return torch.from_numpy(chosen)
