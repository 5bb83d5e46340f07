"""What one rank loads. The other ranks are only pretended, since loading exchanges nothing."""

import re
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
from safetensors import safe_open
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM, modeling_utils

from models import published
from models.published import CONFIGS, FP8
from tilewright.integrations.transformers.quantized import reading
from tilewright.torch import accelerate, parallelize


@contextmanager
def as_rank(rank, ranks):
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


class Spy:
    """Stands for one of safetensors' files, or for a tensor in it, and notes the tensors that are read."""

    def __init__(self, real, read, key=None):
        self.real, self.read, self.key = real, read, key

    def __getattr__(self, name):
        assert name != "get_tensor"
        return getattr(self.real, name)

    def get_slice(self, key):
        return Spy(self.real.get_slice(key), self.read, key)

    def get_tensor(self, key):
        self.read.add(key)
        return self.real.get_tensor(key)

    def __getitem__(self, index):
        self.read.add(self.key)
        return self.real[index]


@pytest.mark.parametrize("extra", [{}, {"quantization_config": FP8}], ids=["bf16", "fp8"])
@pytest.mark.parametrize("name", ["deepseek", "glm", "kimi", "flash"])
def test_a_rank_reads_only_its_own_experts(tmp_path, monkeypatch, caplog, name, extra):
    # Rank 0 of 9 has experts 0 and 1, whose names start as those of 10 to 19 do.
    count = {"n_routed_experts" if "index_topk" in CONFIGS[name] else "num_experts": 20}
    tensors = published.write(tmp_path, CONFIGS[name] | count | extra)
    whole, read = dict(AutoModelForCausalLM.from_pretrained(tmp_path).named_parameters()), set()
    for reader in (modeling_utils, reading):
        monkeypatch.setattr(reader, "safe_open", lambda *a, **k: Spy(safe_open(*a, **k), read))
    monkeypatch.setattr(modeling_utils.logger, "handlers", [caplog.handler])
    for rank, own in [(0, [0, 1]), (4, [8, 9, 10])]:
        read.clear()
        with as_rank(rank, 9):
            held = dict(parallelize(tmp_path).named_parameters())
        foreign = {k for k in tensors if (e := re.search(r"\.experts\.(\d+)", k)) and int(e[1]) not in own}
        assert read == {key for key in tensors if ".layers.3." not in key} - foreign
        assert list(held) == list(whole)
        for key, weight in held.items():
            assert torch.equal(weight.float(), whole[key].float()[own if ".experts." in key else ...])
            assert ".experts." not in key or weight.untyped_storage().nbytes() == weight.nbytes
    assert not caplog.text


def test_refusals_name_their_cause_and_leave_later_loads_whole(cases, tmp_path):
    case = cases("deepseek")
    with as_rank(0, 9), pytest.raises(ValueError, match="9 ranks cannot share 8 experts"):
        parallelize(case.directory)
    with as_rank(0, 2):
        with pytest.raises(ValueError, match=r"parallelize\(accelerate\(model\)\)"):
            parallelize(case.load())
        with pytest.raises(TypeError, match="dtype is for loading a checkpoint"):
            parallelize(accelerate(case.load()), dtype=torch.float32)
        published.write(tmp_path, case.config | {"hidden_act": "gelu"}, case.tensors)
        with pytest.raises(ValueError, match="hidden_act='gelu' is not implemented"):
            parallelize(tmp_path)
        published.write(tmp_path, case.config, {k: x for k, x in case.tensors.items() if "lm_head" not in k})
        with pytest.raises(ValueError, match=r"lacks 1 tensor, such as lm_head\.weight"):
            parallelize(tmp_path)
        with pytest.raises(ValueError, match=r"lm_head.weight is \[97, 144\] in .* needs \[98, 144\]"):
            parallelize(case.directory, vocab_size=98, ignore_mismatched_sizes=True)
    assert len(case.load().model.layers[1].mlp.experts.down_proj) == 8
