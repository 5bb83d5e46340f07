"""vLLM's runner for CPUs without Triton, and on top of it traced models and MTP drafts."""

from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import DraftTokenIds, LogprobsLists
from vllm.v1.worker.cpu.model_states.default import DefaultModelState
from vllm.v1.worker.cpu.standalone_model_runner import StandaloneCPUModelRunner

from tilewright.integrations.vllm.traced import Traced
from tilewright.models.step import Step


class Runner(StandaloneCPUModelRunner):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        # The model moves its own recurrent states, since vLLM's way of doing so on a CPU knows of no drafts.
        self.model_state = DefaultModelState(self.vllm_config, self.model, None, self.device)

    def sample_tokens(self, grammar_output: Any) -> Any:
        # Inductor would hold up every client for half a minute when the first asks for log-probabilities.
        with torch.compiler.set_stance("force_eager"):
            return super().sample_tokens(grammar_output)


class TracedRunner(Runner):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        """transformers reads the checkpoint, since only it knows how its tensors fit the model."""
        super().load_model(*args, model=Traced(vllm_config=self.vllm_config), **kwargs)
        self.model_state.rope_state = None  # M-RoPE's positions, which the model makes itself

    def prepare_inputs(self, scheduler_output: Any, batch_req_state: Any) -> Any:
        batch, scorer = super().prepare_inputs(scheduler_output, batch_req_state), self.prompt_logprobs_worker
        is_scored = scorer.uses_prompt_logprobs[batch.idx_mapping_np]
        is_scored |= [id in scorer.token_id_scores for id in batch.req_ids]
        is_whole = (is_scored & batch.is_prefilling_np).any()  # vLLM then reads every token's logits
        self.model.kept = torch.arange(batch.num_tokens) if is_whole else batch.logits_indices
        self.model.slots = batch.idx_mapping.long()[:, None]  # a request's row in the runner's own tables
        return batch


class DraftingRunner(Runner):
    """Runs a request's drafts with its token, and then samples one position at a time, as if decoding.

    A draft stands if it is the token that was sampled. So every sampling option keeps its meaning, and a
    seed gives the same tokens as without drafts.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._most = self.vllm_config.num_speculative_tokens
        self._checked: list[list[int]] = []
        self._proposed: Any = None

    def prepare_inputs(self, scheduler_output: Any, batch_req_state: Any) -> Any:
        batch = super().prepare_inputs(scheduler_output, batch_req_state)
        self._checked = [scheduler_output.scheduled_spec_decode_tokens.get(id, []) for id in batch.req_ids]
        self.model.drafts = [len(drafts) for drafts in self._checked]
        known = self.req_states.all_token_ids
        for b, drafts in enumerate(self._checked):
            if drafts:  # -1 is the scheduler's padding, which no sampled token equals
                token = known[batch.idx_mapping_np[b], batch.num_computed_tokens_np[b]]
                start, end = batch.query_start_loc_np[b : b + 2]
                batch.input_ids[start:end] = torch.tensor([int(token), *drafts]).clamp(min=0)
        return batch

    @torch.inference_mode()
    def sample_tokens(self, grammar_output: Any) -> Any:
        state = self.execute_model_state
        if state is None:
            return None
        step, ids = self.model.step, state.input_batch.req_ids
        hidden = state.hidden_states.split(step.counts)
        firm = [count - drafts for count, drafts in zip(step.counts, step.drafts, strict=True)]
        tokens: dict[str, list[int]] = {id: [] for id in ids}
        rows = {id: hidden[b][: firm[b]] for b, id in enumerate(ids)}
        rounds: list[Any] = []
        while rows:
            rounds.append(self._sample(state, rows, grammar_output, len(rounds)))
            for id, sampled in zip(rounds[-1].req_ids, rounds[-1].sampled_token_ids, strict=True):
                tokens[id] += sampled
            j = len(rounds)
            rows = {
                id: hidden[b][firm[b] + j - 1, None]
                for b, id in enumerate(ids)
                if len(tokens[id]) == j and tokens[id] == self._checked[b][:j]
            }

        accepted = [max(len(tokens[id]) - 1, 0) for id in ids]
        self.model.accept(accepted)
        self._propose(ids, [own[: firm[b] + accepted[b]] for b, own in enumerate(hidden)])
        output = rounds[0]
        output.sampled_token_ids = [tokens[id] for id in output.req_ids]
        output.logprobs = output.logprobs and _join_logprobs(rounds)
        return output

    def take_draft_token_ids(self) -> Any:
        proposed, self._proposed = self._proposed, None
        return proposed

    def _sample(self, state: Any, rows: dict[str, Tensor], grammar: Any, position: int) -> Any:
        """Ends a step in which each of these requests had only the tokens whose hidden states are given."""
        counts = {id: len(own) for id, own in rows.items()}
        plan = SimpleNamespace(
            num_scheduled_tokens=counts,
            total_num_scheduled_tokens=sum(counts.values()),
            has_structured_output_requests=grammar is not None,
            mamba_prefill_checkpoints=None,
        )
        batch = super().prepare_inputs(plan, self.gather_batch_req_state(plan, dummy_run=False)[0])
        hidden = torch.cat([rows[id] for id in batch.req_ids])
        self.execute_model_state = state._replace(input_batch=batch, hidden_states=hidden)
        if grammar is not None:
            ids, masks = grammar.structured_output_request_ids, grammar.grammar_bitmask
            own = {id: i * (self._most + 1) + position for i, id in enumerate(ids) if id in rows}
            grammar = GrammarOutput(list(own), masks[list(own.values())])
        return super().sample_tokens(grammar)

    def _propose(self, ids: list[str], hidden: list[Tensor]) -> None:
        """Gives the MTP layer the tokens that stand, and then its own drafts, one after another."""
        states, counts = self.req_states, [len(own) for own in hidden]
        indices = [states.req_id_to_index[id] for id in ids]
        lengths, prompts = states.num_computed_tokens_np[indices].tolist(), states.prefill_len_np[indices]
        following = [
            states.all_token_ids[index, length - count + 1 : length + 1]
            for index, count, length in zip(indices, counts, lengths, strict=True)
        ]
        requests = list(range(len(ids)))
        x = self.model.draft(torch.cat(following), torch.cat(hidden), Step(counts, lengths), requests)
        x = x[[end - 1 for end in accumulate(counts)]]
        drafts: list[list[int]] = [[] for _ in ids]
        for ahead in range(1, self._most + 1):
            kept = [
                i for i, b in enumerate(requests) if prompts[b] <= lengths[b] < self.max_model_len - ahead
            ]
            requests, x = [requests[i] for i in kept], x[kept]
            if not requests:
                break
            chosen = self.model.compute_logits(x).argmax(dim=1)
            for b, token in zip(requests, chosen.tolist(), strict=True):
                drafts[b].append(token)
            if ahead < self._most:
                step = Step([1] * len(requests), [lengths[b] + ahead for b in requests])
                x = self.model.draft(chosen, x, step, requests)
        self._proposed = DraftTokenIds(ids, drafts)


def _join_logprobs(rounds: list[Any]) -> Any:
    """Each request's rows together. A later round has fewer columns if no request left in it wants more."""
    first = rounds[0]
    kept = [output for output in rounds if output.logprobs is not None]
    owners = np.array([first.req_ids.index(id) for output in kept for id in output.req_ids])
    order, width = owners.argsort(kind="stable"), first.logprobs.logprobs.shape[1]

    def joined(field: int) -> Any:
        parts = [output.logprobs[field] for output in kept]
        padded = [np.pad(x, ((0, 0), (0, width - x.shape[1])), "edge") if x.ndim == 2 else x for x in parts]
        return np.concatenate(padded)[order]

    return LogprobsLists(joined(0), joined(1), joined(2), [0, *accumulate(np.bincount(owners).tolist())])
