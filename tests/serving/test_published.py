"""Published models with their real weights, which this downloads from Hugging Face."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from serving.servers import Server

pytestmark = [pytest.mark.long, pytest.mark.engine("vllm")]

SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France, and what is it known for?"}]
COUNT = 32


def load(name, dtype):
    try:
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be had")


def reply(name, options, log):
    options += " --max-model-len 1024 --kv-cache-memory-bytes 200M"
    with Server("vllm", SimpleNamespace(directory=name), options, log, OMP_NUM_THREADS=None) as server:
        answer = server.client.chat.completions.create(
            model="model",
            messages=QUESTION,
            temperature=0,
            max_completion_tokens=COUNT,
            extra_body={"return_token_ids": True},
        )
        memory = max(process.memory_info().rss for process in server.processes())
    return answer.choices[0], memory


def test_smollm2_gives_transformers_greedy_tokens_in_float32(tmp_path):
    model, tokenizer = load(SMOL, torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=COUNT, do_sample=False)
    choice, _ = reply(SMOL, "--dtype float32", tmp_path / "log")
    assert choice.token_ids == expected[0, prompt["input_ids"].shape[1] :].tolist()
    assert "Paris" in choice.message.content


def test_granite_replies_and_holds_its_weights_once(tmp_path):
    weights = load(GRANITE, torch.bfloat16)[0].get_memory_footprint()
    choice, memory = reply(GRANITE, "", tmp_path / "log")
    assert "Paris" in choice.message.content
    assert weights < memory < 2 * weights
