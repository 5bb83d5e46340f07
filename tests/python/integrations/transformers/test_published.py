"""Published models with their real weights, which this downloads from Hugging Face."""

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from tilewright.cli.generate import run_generate
from tilewright.torch import accelerate, coverage

SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
GPT2, MINI_LM = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A compiler is a program that", "The capital of France is Paris, and the capital of Italy is"]

pytestmark = pytest.mark.long


def load(name, dtype, kind=AutoModelForCausalLM):
    try:
        model = kind.from_pretrained(name, dtype=dtype)
    except OSError:
        pytest.skip(f"{name} cannot be had")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left" if kind is not AutoModel else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer(TEXTS, return_tensors="pt", padding=True)


@pytest.mark.parametrize("name", [GPT2, SMOL, GRANITE])
def test_greedy_tokens_are_the_same_in_float32(name):
    model, batch = load(name, torch.float32)
    options = {"max_new_tokens": 16, "min_new_tokens": 16, "do_sample": False}
    expected = model.generate(**batch, **options)
    assert accelerate(model).generate(**batch, **options).tolist() == expected.tolist()
    assert coverage(model, **batch).share == 1


@pytest.mark.parametrize("name", [GPT2, SMOL, GRANITE])
def test_bfloat16_is_no_further_from_float32_than_in_transformers(name):
    model, batch = load(name, torch.bfloat16)
    real = batch["attention_mask"].bool()
    exact = load(name, torch.float32)[0](**batch).logits[real]
    theirs = model(**batch).logits[real]
    ours = accelerate(model)(**batch).logits[real]
    assert (ours - exact).norm() <= (theirs - exact).norm()


def test_sentence_embeddings_are_the_same():
    model, batch = load(MINI_LM, torch.float32, AutoModel)
    expected = model(**batch)
    torch.testing.assert_close(dict(accelerate(model)(**batch)), dict(expected), rtol=0, atol=2e-5)
    assert coverage(model, **batch).share == 1


def test_the_command_gives_a_real_reply(capsys):
    load(SMOL, torch.bfloat16)
    run_generate(SMOL, "What is the capital of France?", tokens=20, chat=True, temperature=0, seed=0)
    assert "Paris" in capsys.readouterr().out
