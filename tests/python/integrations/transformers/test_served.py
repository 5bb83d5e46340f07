"""A traced model's step on an engine's pages. tests/serving has it in the engine."""

import pytest
import torch

from integrations.transformers.zoo import assert_same_logits, prompts, small_model
from tilewright.integrations.transformers.traced.served import ServedStep, has_states
from tilewright.models.sequences import PAGE
from tilewright.models.step import Step

LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 32,
    "short_factor": [1.0] * 6,
    "long_factor": [2.0] * 6,
}


@pytest.mark.parametrize("model_type", ["llama", "qwen3_5_text"])
def test_a_prompt_goes_in_pieces_beside_another_request(monkeypatch, model_type):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
    model, (first, second) = small_model(model_type), prompts((9, 9))["input_ids"]
    step, table = ServedStep(model, tokens=16, length=64), torch.tensor([[2], [0]])
    pools = [pool.new_full((3, *pool.shape[1:]), torch.nan) for pool in step.empty_pools]
    step.make_slots(3)
    assert has_states(model.config) == bool(step.slot_bytes) == (model_type != "llama")

    def run(ids, counts, lengths, kept):
        batch = Step(counts, lengths).in_pages(table, PAGE)
        batch.slots = torch.tensor([[1], [2]])[: len(counts)]
        return step(torch.cat(ids), batch, pools, torch.tensor(kept))

    run([second[:3], first[:3]], [3, 3], [3, 3], [2])  # earlier requests, in the same pages and slots
    run([first[:5]], [5], [5], [4])
    logits = run([first[5:], second], [4, 9], [9, 9], [3, 12])
    assert_same_logits([logits], [model(torch.stack([first, second])).logits[:, -1]])


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [("rwkv", {}), ("llama", {"rope_parameters": LONG_ROPE})],
    ids=["state", "rope"],
)
def test_a_model_that_one_step_cannot_serve_is_refused(model_type, changes):
    with pytest.raises(ValueError, match=r"cannot serve \w+ForCausalLM, .* context of 64 tokens: its? \w+"):
        ServedStep(small_model(model_type, **changes), tokens=16, length=64)
