"""`tilewright generate`: transformers' own generation, on an accelerated model."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

import tilewright as tw
from tilewright.cli.errors import CommandError
from tilewright.integrations.transformers import load_gguf, load_gguf_tokenizer
from tilewright.integrations.transformers.loading import load, read_config
from tilewright.integrations.transformers.tokenizer import load_tokenizer
from tilewright.tools import units


class _TimedStreamer(transformers.TextStreamer):
    """Notes when the prompt arrives, and then each token."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)  # type: ignore[no-untyped-call]


def run_generate(
    name: str,
    prompt: str,
    *,
    tokens: int,
    chat: bool,
    temperature: float,
    seed: int,
    quantize: str | None = None,
) -> None:
    torch.set_num_threads(tw.get_num_threads())
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    is_gguf = Path(name).is_file() or (name.endswith(".gguf") and not Path(name).is_dir())
    if is_gguf and quantize:
        raise CommandError(
            "--quantize is for checkpoints of floats: a GGUF file runs in the types that it has"
        )
    try:
        # The config comes first, so that other models are refused before their tokenizer is looked for.
        tokenizer = load_gguf_tokenizer(name) if is_gguf else load_tokenizer(name, read_config(name))
        inputs = _encode(tokenizer, prompt, chat)
        model = load_gguf(name) if is_gguf else load(name, quantize)
    except (SafetensorError, StrictDataclassError, RuntimeError) as error:
        raise CommandError(f"cannot load {name}: {error}") from error
    if int(inputs.max()) >= model.config.get_text_config().vocab_size:
        raise CommandError(f"the tokenizer gives id {inputs.max()}, which the model's vocabulary lacks")

    def generate(ids: torch.Tensor, **options: Any) -> None:
        model.generate(ids, attention_mask=torch.ones_like(ids), num_beams=1, **options)

    # Compiling is no part of the times. The first 256 tokens take the same kernels as any longer prompt.
    generate(inputs[:, :256], min_new_tokens=2, max_new_tokens=2, do_sample=False)
    if os.environ.get("TILEWRIGHT_SAVE_KERNELS"):  # which are to serve other prompts and options too
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 258
        for length, samples in (1, True), (2, False), (min(positions - 2, 256), False):
            generate(inputs[:, :1].repeat(1, length), min_new_tokens=2, max_new_tokens=2, do_sample=samples)
    torch.manual_seed(seed)
    streamer, sampling = _TimedStreamer(tokenizer), {"temperature": temperature} if temperature else {}
    generate(inputs, max_new_tokens=tokens, streamer=streamer, do_sample=bool(sampling), **sampling)
    print(_report(inputs.shape[1], streamer.times), file=sys.stderr)


def _encode(tokenizer: Any, prompt: str, chat: bool) -> torch.Tensor:
    if chat:
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    ids: torch.Tensor = tokenizer(prompt, add_special_tokens=not chat, return_tensors="pt").input_ids
    if ids.numel() == 0:
        raise CommandError("the prompt has no tokens: it is empty, or the model has no tokenizer")
    return ids


def _report(prompt_tokens: int, times: list[float]) -> str:
    start, first, *later = times
    each = units.duration((later[-1] - first) / len(later)) if later else "n/a"
    return (
        f"TTFT {units.duration(first - start)} for {units.count(prompt_tokens, 'prompt token')}, "
        f"TPOT {each} for {units.count(len(later) + 1, 'new token')}"
    )
