"""When the plugin acts in vLLM, what it refuses, and the options that only vLLM has."""

import json
import sys
from types import SimpleNamespace

import openai
import psutil
import pytest
import torch

from serving.checkpoints import prompt
from serving.replies import ask, expected_for
from serving.servers import HOST, assert_answers, distribution, run
from tilewright.integrations.sampling import draw

GB = 10**9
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


def test_options_are_refused_by_name_and_other_models_are_left_to_vllm(checkpoints, tmp_path):
    llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    (tmp_path / "config.json").write_text(json.dumps(llama))
    ngram = {"method": "ngram", "num_speculative_tokens": 1}
    cases = [
        ({}, "tilewright.integrations.vllm.worker.Worker"),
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
        ({"model": str(tmp_path)}, "vLLM on x86 CPUs requires Triton"),
    ]
    given = [{"model": str(checkpoints("ling").directory)} | options for options, _ in cases]
    # As an unknown release, to show that one can be tried.
    distribution(tmp_path, "vllm", "9.0.0+empty")
    trying = {"PYTHONPATH": tmp_path, "TILEWRIGHT_UNTESTED_ENGINE": "1"}
    output = assert_answers("vllm", CONFIGURE, given, [expected for _, expected in cases], **trying)
    assert output.count("has not been tested with vLLM 9.0.0+empty") == 1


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


@pytest.mark.needs("float32")
def test_allowed_token_ids(server):
    allowed = [5, 17, 60]
    reply = ask(server, prompt(10), 20, {"allowed_token_ids": allowed})
    assert reply.ids == [allowed[i] for i in expected_for(server, reply)[:, allowed].argmax(1)]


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
