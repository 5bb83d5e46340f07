"""When the plugin acts in SGLang, and what it refuses."""

import json

import httpx2 as httpx
import pytest

from serving.checkpoints import CONFIGS
from serving.servers import HOST, assert_answers, distribution, run

ELSEWHERE = """
import os, sys, torch

torch.accelerator.is_available = lambda: "SGLANG_USE_CPU_ENGINE" not in os.environ
from sglang.srt import platforms, plugins

plugins.load_plugins()
assert type(platforms.current_platform).__module__.startswith("sglang.")
assert not plugins.HookRegistry._hooks and "SGLANG_EXTERNAL_MODEL_PACKAGE" not in os.environ
assert "tilewright.integrations.sglang" in sys.modules and "tilewright.torch" not in sys.modules
"""
CONFIGURE = """
import json, sys
from sglang.srt.plugins import load_plugins

load_plugins()
from sglang.srt.server_args import ServerArgs

for options in json.loads(sys.argv[1]):
    try:
        ServerArgs(**options).resolve_once()
        print("-> accepted")
    except Exception as error:
        print("->", " ".join(str(error).split()))
"""


def test_nothing_changes_on_a_gpu_even_for_an_unknown_release(tmp_path):
    distribution(tmp_path, "sglang", "9.0.0")
    status, output = run("sglang", "python", "-c", ELSEWHERE, PYTHONPATH=tmp_path)
    assert status == 0 and "Tilewright" not in output, output


def test_sglangs_own_cpu_platform_comes_first():
    status, output = run("sglang", "python", "-c", ELSEWHERE, SGLANG_USE_CPU_ENGINE="1")
    assert status == 0, output


def test_an_unknown_release_gives_one_message(tmp_path, checkpoints):
    distribution(tmp_path, "sglang", "9.0.0")
    model = checkpoints("deepseek").directory
    status, output = run("sglang", "sglang", "serve", model, "--host", HOST, PYTHONPATH=tmp_path)
    message = "Tilewright's plugin for CPUs is off: it needs SGLang 1.0.x, but 9.0.0 is installed "
    message += "(set TILEWRIGHT_UNTESTED_ENGINE=1 to try it anyway)\n"
    assert (status, output) == (1, message)


def test_options_and_other_models_are_refused_by_name(checkpoints, tmp_path):
    llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    (tmp_path / "config.json").write_text(json.dumps(llama))
    bare = {key: value for key, value in CONFIGS["deepseek"].items() if not key.startswith("index_")}
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/config.json").write_text(json.dumps(bare))
    cases = [
        ({}, "accepted"),
        ({"attention_backend": "intel_amx"}, "--attention-backend='intel_amx' is not implemented"),
        ({"model_path": str(tmp_path / "bare")}, "config lacks index_n_heads, index_head_dim, index_topk"),
        ({"tp_size": 3}, "--tp-size=3 is not implemented"),
        ({"kv_cache_dtype": "fp8_e4m3"}, "--kv-cache-dtype='fp8_e4m3' is not implemented"),
        ({"speculative_algorithm": "NEXTN"}, "--speculative-algorithm='NEXTN' is not implemented"),
        ({"enable_streaming_session": True}, "--enable-streaming-session=True is not implemented"),
        ({"enable_return_routed_experts": True}, "--enable-return-routed-experts=True is not implemented"),
        ({"rl_on_policy_target": "fsdp"}, "--rl-on-policy-target='fsdp' is not implemented"),
        ({"enable_flexkv": True}, "--enable-flexkv=True is not implemented"),
        ({"json_model_override_args": '{"use_nGPT": true}'}, "use_nGPT=True is not implemented"),
        ({"model_path": str(tmp_path)}, "architecture='LlamaForCausalLM' is not implemented"),
    ]
    given = [{"model_path": str(checkpoints("ling").directory)} | options for options, _ in cases]
    assert_answers("sglang", CONFIGURE, given, [expected for _, expected in cases])


@pytest.mark.parametrize(
    ("prompt", "message"),
    [({"input_ids": [3, -1]}, "token -1"), ({"input_embeds": [[0.0] * 7]}, "input_embeds")],
    ids=["negative", "embeddings"],
)
def test_a_prompt_that_would_end_the_server_is_refused(server, prompt, message):
    answer = httpx.post(f"{server.url}/generate", json=prompt, timeout=60)
    assert answer.status_code == 400 and message in answer.text
