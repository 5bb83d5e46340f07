"""The servers that are started for each engine. Each takes a while, so each has several things to show.

The default ones show every feature. `--long` starts the others, which combine them in other ways.
"""

import os
from dataclasses import dataclass, field

DRAFTS = 2


@dataclass(frozen=True, eq=False)
class Setup:
    checkpoint: str
    options: str
    features: set[str]
    environment: dict[str, str | None] = field(default_factory=dict)
    is_long: bool = False

    def __str__(self):
        return self.checkpoint + "-mtp" * ("drafts" in self.features)


EXACT = {"float32", "prefixes"}
VLLM = "--dtype float32 --max-model-len 768 --max-num-batched-tokens 256 --enable-prompt-tokens-details"
VLLM += " --kv-cache-memory-bytes 100M --num-gpu-blocks-override"
VLLM_MTP = f"--speculative-config.method mtp --speculative-config.num_speculative_tokens {DRAFTS}"
SGLANG = "--enable-metrics --enable-cache-report --decode-log-interval 1"
SGLANG_EXACT = (
    f"{SGLANG} --dtype float32 --context-length 768 --chunked-prefill-size 256 --max-total-tokens 896"
)
SGLANG_VARIABLES = {
    "SGLANG_CLIP_MAX_NEW_TOKENS_ESTIMATION": "16",  # so that it admits more requests than will fit
    "SGLANG_RETURN_ORIGINAL_LOGPROB": "1",  # before the temperature, as in vLLM
}

VLLM_SMALL = "--enable-prompt-tokens-details --kv-cache-memory-bytes 100M"
SGLANG_SMALL = f"{SGLANG} --max-total-tokens 4096 --max-running-requests 16"
ALL_THREADS = {"OMP_NUM_THREADS": None}

STATES = {"float32", "states"}
# Beside Qwen3.5's config, transformers would take any tokenizer for Qwen's.
FEW_SLOTS = f"{VLLM} 14 --max-num-seqs 5 --tokenizer {{checkpoint}}/tokenizer"
HYBRIDS = ["qwen3_5_moe", "qwen3_next", "granitemoehybrid", "nemotron_h", "mamba", "deepseek_v4", "glm5_next"]
NO_HARMONY = {
    "TIKTOKEN_ENCODINGS_BASE": os.devnull
}  # or else vLLM would download gpt-oss's vocabulary for chats

SETUPS = {
    "vllm": [
        Setup("ling", f"{VLLM} 24 {VLLM_MTP}", EXACT | {"drafts"}),
        Setup(
            "deepseek-fp8",
            f"{VLLM_SMALL} --max-model-len 768 --block-size 32",
            {"prefixes"},
            ALL_THREADS | {"VLLM_TARGET_DEVICE": "cpu"},
        ),
        Setup("gemma2", f"{VLLM} 14 --enable-scale-out", EXACT | {"scoring"}),
        Setup("qwen3_5", FEW_SLOTS, STATES),
        *(Setup(name, FEW_SLOTS, STATES, is_long=True) for name in HYBRIDS),
        Setup("gpt_oss", f"{VLLM} 14", EXACT, NO_HARMONY, is_long=True),
        Setup("qwen2_moe", f"{VLLM} 14 --model-impl tilewright", EXACT, is_long=True),
        Setup("gemma4_text", f"{VLLM} 14", EXACT, is_long=True),  # whose layers' pages differ in size
        Setup("deepseek", f"{VLLM} 28 --block-size 32", EXACT, is_long=True),
        Setup("deepseek", f"{VLLM} 14 --block-size 64 {VLLM_MTP}", EXACT | {"drafts"}, is_long=True),
        Setup("ling", f"{VLLM} 14", EXACT, is_long=True),
        Setup("ling-fp8", f"{VLLM_SMALL} --no-enable-prefix-caching", set(), is_long=True),
        Setup("ling-int4", VLLM_SMALL, set(), is_long=True),
        Setup("llama-int4", f"{VLLM_SMALL} --max-model-len 768", set(), is_long=True),
    ],
    "sglang": [
        Setup(
            "ling", f"{SGLANG_EXACT} --enable-mixed-chunk --max-mamba-cache-size 60", EXACT, SGLANG_VARIABLES
        ),
        Setup("deepseek-fp8", f"{SGLANG_SMALL} --context-length 768", {"prefixes"}, ALL_THREADS),
        Setup("deepseek", SGLANG_EXACT, EXACT, SGLANG_VARIABLES, is_long=True),
        Setup("ling-fp8", f"{SGLANG_SMALL} --disable-radix-cache", set(), is_long=True),
        Setup("ling-int4", SGLANG_SMALL, set(), is_long=True),
    ],
}
