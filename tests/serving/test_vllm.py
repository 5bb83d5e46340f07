"""When the plugin acts in vLLM, what it refuses, and the options that only vLLM has."""

import base64
import io
import json
import sys
from types import SimpleNamespace

import httpx2 as httpx
import numpy as np
import openai
import psutil
import pytest
import torch

from serving.checkpoints import prompt
from serving.replies import ask, check, expected_for
from serving.servers import HOST, assert_answers, distribution, free_port, run
from tilewright.integrations.sampling import draw

GB = 10**9
OURS, THEIRS = "tilewright.integrations.vllm.worker.Worker", "vLLM on x86 CPUs requires Triton"
ELSEWHERE = """
import sys
from vllm import ModelRegistry, platforms, plugins

plugins.load_general_plugins()
assert type(platforms.current_platform).__name__ == "Gpu"
assert "check_and_update_config" not in vars(platforms.current_platform)
assert "tilewright" not in repr(ModelRegistry.models)
assert "tilewright.integrations.vllm" in sys.modules and "tilewright.torch" not in sys.modules

from tilewright.integrations.vllm import platform
import gpu

gpu.found = None
platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"
assert platform() is None
"""
GPU = """
from vllm.platforms.interface import Platform, PlatformEnum

found = "gpu.Gpu"

class Gpu(Platform):
    _enum, device_name, device_type = PlatformEnum.OOT, "gpu", "cuda"

def probe():
    return found
"""
CONFIGURE = """
import json, sys
from vllm import EngineArgs

for options in json.loads(sys.argv[1]):
    try:
        print("->", EngineArgs(**options).create_engine_config().parallel_config.worker_cls)
    except Exception as error:
        print("->", " ".join(str(error).split()))
"""


def test_nothing_changes_on_another_device_even_for_an_unknown_release(tmp_path):
    distribution(tmp_path, "vllm", "9.0.0+empty")
    distribution(tmp_path, "gpu", "1", "[vllm.platform_plugins]\ngpu = gpu:probe\n")
    (tmp_path / "gpu.py").write_text(GPU)
    status, output = run("vllm", "python", "-c", ELSEWHERE, PYTHONPATH=tmp_path)
    assert status == 0 and "Tilewright" not in output, output


def test_an_unknown_release_gives_one_message(tmp_path, checkpoints):
    distribution(tmp_path, "vllm", "9.0.0+empty")
    model = checkpoints("deepseek").directory
    status, output = run("vllm", "vllm", "serve", model, "--host", HOST, PYTHONPATH=tmp_path)
    message = "Tilewright's plugin for CPUs is off: it needs vLLM 0.35.x or 0.36.x, but 9.0.0+empty is "
    message += "installed (set TILEWRIGHT_UNTESTED_ENGINE=1 to try it anyway)\n"
    assert (status, output) == (1, message)


def config_in(directory, architecture, model_type="llama"):
    """The options for a model that has only its config."""
    (directory / architecture).mkdir()
    config = {"architectures": [architecture], "model_type": model_type}
    (directory / architecture / "config.json").write_text(json.dumps(config))
    return {"model": str(directory / architecture)}


def test_options_are_refused_by_name_and_other_models_are_left_to_vllm(checkpoints, tmp_path):
    llama, classifier = (
        config_in(tmp_path, f"LlamaFor{task}") for task in ("CausalLM", "TokenClassification")
    )
    glm = config_in(tmp_path, "GlmMoeDsaForCausalLM", "glm_moe_dsa")
    ngram = {"method": "ngram", "num_speculative_tokens": 1}
    cases = [
        ({}, OURS),
        ({"tensor_parallel_size": 3}, "--tensor-parallel-size=3 is not implemented"),
        ({"kv_cache_dtype": "fp8"}, "--kv-cache-dtype='fp8' is not implemented"),
        ({"attention_backend": "FLASH_ATTN"}, "--attention-backend=FLASH_ATTN is not implemented"),
        ({"enable_lora": True}, "LoRA is not supported"),
        ({"kv_offloading_size": 1}, "does not implement KV transfer and offloading"),
        ({"cpu_offload_gb": 1}, "does not implement offloading of weights"),
        ({"attention_config": {"indexer_kv_dtype": "fp8"}}, "indexer_kv_dtype='fp8' is not implemented"),
        ({"attention_config": {"use_non_causal": True}}, "does not implement non-causal attention"),
        ({"enable_prompt_embeds": True}, "does not implement prompt embeddings"),
        ({"speculative_config": ngram}, "method='ngram' is not implemented"),
        ({"hf_overrides": {"use_nGPT": True}}, "use_nGPT=True is not implemented"),
        (llama, OURS),
        (llama | {"model_impl": "vllm"}, THEIRS),
        (llama | {"block_size": 32}, "--block-size=32 is not implemented"),
        (llama | {"load_format": "dummy"}, "--load-format='dummy' is not implemented"),
        (llama | {"quantization": "fp8"}, "--quantization='fp8' is not implemented"),
        (llama | {"speculative_config": ngram}, "--speculative-config='ngram' is not implemented"),
        (llama | {"runner": "pooling"}, "--runner='pooling' is not implemented"),
        (
            classifier | {"model_impl": "tilewright"},
            "causal language models, not LlamaForTokenClassification",
        ),
        (glm, "does not serve GlmMoeDsaForCausalLM"),
    ]
    given = [{"model": str(checkpoints("ling").directory)} | options for options, _ in cases]
    # As an unknown release, to show that one can be tried.
    distribution(tmp_path, "vllm", "9.0.0+empty")
    trying = {"PYTHONPATH": tmp_path, "TILEWRIGHT_UNTESTED_ENGINE": "1"}
    output = assert_answers("vllm", CONFIGURE, given, [expected for _, expected in cases], **trying)
    assert output.count("has not been tested with vLLM 9.0.0+empty") == 1


@pytest.mark.long
def test_a_build_with_kernels_keeps_other_models_unless_we_are_asked(tmp_path):
    distribution(tmp_path, "vllm", "0.36.0+cpu")
    llama = config_in(tmp_path, "LlamaForCausalLM")
    given = [llama, llama | {"model_impl": "tilewright"}]
    assert_answers("vllm", CONFIGURE, given, [THEIRS, OURS], PYTHONPATH=tmp_path, VLLM_TARGET_DEVICE="cpu")


@pytest.mark.long
def test_a_model_that_does_not_compile_whole_is_refused_at_start(checkpoints):
    model = checkpoints("mistral").directory
    dynamic = {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}
    options = "--host", HOST, "--port", free_port(), "--hf-overrides", json.dumps(dynamic)
    status, output = run("vllm", "vllm", "serve", model, *options, "--kv-cache-memory-bytes", "100M")
    assert status != 0 and "cannot serve MistralForCausalLM, which does not compile whole" in output, output


def test_the_cache_has_the_memory_of_every_numa_node(tmp_path, monkeypatch):
    """On a pretended machine with three nodes of 100 GB, 60 of them available, and a model of 20."""
    resources = SimpleNamespace(
        get_visible_memory_node=lambda: [0, 1, 2],
        get_memory_node_info=lambda node: SimpleNamespace(total_memory=100 * GB, available_memory=60 * GB),
        get_cgroup_memory_limit=lambda: None,
        get_cgroup_memory_usage=lambda: 20 * GB,
        parse_id_list=lambda ids: list(map(int, ids.split(","))),
    )
    monkeypatch.setitem(sys.modules, "vllm.utils", SimpleNamespace(cpu_resource_utils=resources))
    from tilewright.integrations.vllm import memory

    def budget(share=0.5, given=None):
        return memory.cache_bytes(
            SimpleNamespace(resolved_gpu_memory_utilization=share, kv_cache_memory_bytes=given)
        )

    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=300 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=20 * GB))
    monkeypatch.setattr(memory, "_POLICY", tmp_path / "numa_maps")
    assert (budget(), budget(given=170 * GB)) == (130 * GB, 170 * GB)
    with pytest.raises(ValueError, match="only 180 GB of memory is available"):
        budget(given=181 * GB)
    with pytest.raises(ValueError, match=r"leaves no cache within --gpu-memory-utilization=0\.05"):
        budget(share=0.05)
    (tmp_path / "numa_maps").write_text("55d0c0a00000 bind:0,2 file=/usr/bin/python\n")
    assert budget() == 80 * GB
    resources.get_cgroup_memory_limit = lambda: 120 * GB
    assert budget() == 40 * GB
    assert memory.without_slots(budget(), 30, GB) == 10 * GB
    with pytest.raises(ValueError, match=r"take 1\S* GB, so --max-num-seqs=40 leaves nothing"):
        memory.without_slots(budget(), 40, GB)


@pytest.mark.needs("states")
def test_a_model_with_states_computes_a_repeated_prompt_again(server):
    for _ in range(2):
        reply = ask(server, prompt(140, seed=2), 3)
        assert reply.cached == 0
        check(server, reply, 3)
    assert "Prefix caching is off" in server.log.read_text()


@pytest.mark.needs("states")
def test_an_image_is_refused(server):
    url = "data:image/x-portable-bitmap;base64," + base64.b64encode(b"P1 1 1 0").decode()
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    with pytest.raises(openai.BadRequestError, match="not a multimodal model"):
        server.client.chat.completions.create(model="model", messages=messages, max_completion_tokens=1)


@pytest.mark.needs("float32")
def test_allowed_token_ids(server):
    allowed = [5, 17, 60]
    reply = ask(server, prompt(10), 20, {"allowed_token_ids": allowed})
    assert reply.ids == [allowed[i] for i in expected_for(server, reply)[:, allowed].argmax(1)]


@pytest.mark.needs("scoring")
def test_given_tokens_are_scored_at_each_place_in_the_prompt(server):
    ids, scored = prompt(300, seed=9), [4, 50]
    options = {"max_tokens": 1, "prompt_logprob_token_ids": [scored] * 299}
    body = {"token_ids": ids, "sampling_params": options}
    answer = httpx.post(f"{server.url}/inference/v1/generate", json=body, timeout=60).raise_for_status()
    given = np.load(io.BytesIO(base64.b64decode(answer.json()["prompt_token_id_logprobs"])))
    np.testing.assert_allclose(given, server.checkpoint.log_probabilities(ids)[:-1, scored], atol=1e-4)


def test_more_tokens_than_the_samplers_tables_hold_are_refused(server):
    with pytest.raises(openai.BadRequestError, match="has 1025 tokens, but may have only 1024"):
        ask(server, prompt(10), 1, {"allowed_token_ids": [5] * 1025})
    with pytest.raises(openai.BadRequestError, match="stop_token_ids has 65 tokens"):
        ask(server, prompt(10), 1, {"stop_token_ids": list(range(65)), "min_tokens": 1})
    assert ask(server, prompt(10), 1, {"allowed_token_ids": [5] * 1024}).ids == [5]


@pytest.mark.needs("float32")
def test_a_seed_gives_the_same_tokens_with_drafts_and_without(server):
    reply = ask(server, prompt(10), 100, temperature=0.3, seed=-5)
    rows = torch.from_numpy(expected_for(server, reply) / 0.3)
    assert reply.ids == [draw(row, -5, position) for position, row in enumerate(rows, start=9)]
    assert reply.ids != ask(server, prompt(10), 100, temperature=0.3, seed=6).ids
