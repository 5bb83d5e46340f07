"""Published models, which this downloads from Hugging Face."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tilewright.torch import coverage


@pytest.mark.parametrize(
    "name",
    ["openai-community/gpt2", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.long)],
)
def test_greedy_tokens_are_the_same_in_float32(name):
    torch.compiler.reset()
    try:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{name} cannot be had")
    prompt = AutoTokenizer.from_pretrained(name)("A compiler is a program that", return_tensors="pt")
    options = {
        "max_new_tokens": 16,
        "min_new_tokens": 16,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    expected = model.generate(**prompt, **options)
    assert "gpt2" not in name or coverage(model, **prompt).share > 0.95
    model.forward = torch.compile(model.forward, backend="tilewright")
    found = model.generate(**prompt, **options)
    assert found.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(
        found.logits, expected.logits, rtol=0, atol=2e-5 * expected.logits[0].abs().max().item()
    )
