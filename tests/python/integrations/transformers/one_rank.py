"""What each process of test_ranks.py runs."""

import os
import signal
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM

import tilewright as tw
from integrations.transformers.cases import assert_logits, tokens
from tilewright.integrations.transformers import paged_cache
from tilewright.torch import accelerate, parallelize


def load(directory):
    return AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)


def conversation(model):
    """A padded prompt, several more tokens, and then one."""
    ids, mask = tokens(3, 50), torch.ones(3, 50, dtype=torch.long)
    mask[1, :38] = 0
    cache, logits = None, []
    for start, end in ((0, 41), (41, 49), (49, 50)):
        output = model(ids[:, start:end], attention_mask=mask[:, :end], cache=cache)
        cache = output.cache
        logits.append(output.logits)
    return torch.cat(logits, dim=1)


def expert_items(model):
    return sum(weight.numel() for name, weight in model.named_parameters() if ".experts." in name)


def centred(model):
    """A hook that mixes all the tokens of all the requests."""
    return model.model.layers[1].mlp.register_forward_hook(lambda _, __, y: y - y.mean(dim=(0, 1)))


def behaviour(directory):
    alone, shared = accelerate(load(directory)), parallelize(directory, dtype=torch.float32)
    assert 2 * expert_items(shared) == expert_items(alone) > 0
    assert_logits(conversation(shared), conversation(alone).numpy())
    with mock.patch.object(paged_cache, "TOKENS_AT_ONCE", 30):  # a prompt in three pieces, on a loaded model
        assert_logits(conversation(parallelize(accelerate(load(directory)))), conversation(alone).numpy())
    # One request leaves a rank with no tokens of its own, and beams copy requests.
    for options in ({}, {"num_beams": 3}):
        found, expected = (
            m.generate(tokens(1, 21), max_new_tokens=5, do_sample=False, **options) for m in (shared, alone)
        )
        assert torch.equal(found, expected)
    with centred(alone), centred(shared):
        assert_logits(conversation(shared), conversation(alone).numpy())
    with (
        shared.model.layers[1].mlp.experts.register_forward_hook(lambda *_: None),
        pytest.raises(ValueError, match=r"layers\.1\.mlp\.experts is changed, but on many ranks"),
    ):
        shared(tokens(1, 9))
    with pytest.raises(ValueError, match="ranks were given different tokens"):
        shared(tokens(1, 9, seed=dist.get_rank()))
    with pytest.raises(ValueError, match="different tokens, positions"):
        shared(tokens(1, 9), position_ids=torch.arange(9)[None] + dist.get_rank())
    with pytest.raises(ValueError, match="filled on many ranks"):
        alone(tokens(1, 1), cache=shared(tokens(1, 9)).cache)
    with pytest.raises(ValueError, match="holds only its own experts"):
        shared.state_dict()
    if dist.get_rank() == 0:
        print("checked")


def killed(directory):
    model = parallelize(accelerate(load(directory)))
    if dist.get_rank() == 1:
        model.model.layers[1].register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    model(tokens(1, 20))


if __name__ == "__main__":
    store, rank, size = (
        os.environ.get("STORE", "env://"),
        int(os.environ["RANK"]),
        int(os.environ["WORLD_SIZE"]),
    )
    dist.init_process_group("gloo", store, rank=rank, world_size=size)
    assert tw.get_num_threads() == 1  # as OMP_NUM_THREADS says
    with torch.no_grad():
        for path in sys.argv[2:]:
            globals()[sys.argv[1]](path)
    dist.destroy_process_group()
