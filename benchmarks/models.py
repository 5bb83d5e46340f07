"""Models through `model.generate`, in bfloat16, against the machine's limits and llama.cpp.

python benchmarks/models.py [NAME...] [--llama-bench PROGRAM --gguf FILE...]

A name is one on the Hub, or one in checkpoints.py or architectures.py.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import torch
import transformers

import tilewright as tw
from architectures import SHAPES, random_model
from checkpoints import CONFIGS, write_checkpoint
from tilewright.bench import products
from tilewright.tools import allocator, machine
from tilewright.tools.timing import time_calls
from tilewright.torch import accelerate

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct", "ling"]
OWN_FAMILIES = {config["model_type"] for config in CONFIGS.values()}
Cases: TypeAlias = dict[str, tuple[int, int, int]]  # rows, old and new tokens


def cases_of(prompt: int) -> Cases:
    return {f"Prompt of {prompt:,}": (1, prompt, 1), "Generation": (1, 1, 32), "Batch of 8": (8, 1, 16)}


def load(name: str) -> Any:
    models: Any = transformers.AutoModelForCausalLM
    return random_model(name) if name in SHAPES else models.from_pretrained(name, dtype=torch.bfloat16)


def generate(model: Any, rows: int, old: int, new: int) -> None:
    ids = torch.randint(5, model.config.get_text_config().vocab_size, (rows, old))
    options = {"max_new_tokens": new, "eos_token_id": None, "do_sample": False, "pad_token_id": 0}
    model.generate(ids, attention_mask=torch.ones_like(ids), **options)


def work(model: Any, rows: int, old: int, new: int) -> dict[machine.Resource, float]:
    """Of the products with weights alone. Experts are taken to be chosen evenly.

    After its last mixer, a traced model works only on the last token of each row.
    """
    head, config = model.get_output_embeddings().weight, model.config.get_text_config()
    parts = "mlp" if hasattr(config, "hc_mult") else "mlp|moe|o_proj"  # a hyper-connection counts as a mixer
    tail = rf"layers\.{config.num_hidden_layers - 1}\..*({parts})"
    is_traced, operations, read = config.model_type not in OWN_FAMILIES, 0.0, 0.0
    for name, weight in model.base_model.named_parameters():
        if weight.ndim > 1 and weight is not model.get_input_embeddings().weight:
            tokens = rows if is_traced and re.search(tail, name) else rows * old
            share = config.num_experts_per_tok / len(weight) if weight.ndim == 3 and "conv" not in name else 1
            operations += 2 * tokens * share * weight.numel()
            read += (1 - (1 - share) ** tokens) * weight.nbytes
    return {"bfloat16": new * (operations + 2 * rows * head.numel()), "memory": new * (read + head.nbytes)}


def peer_seconds(command: list[str], gguf: str, old: int, new: int) -> float:
    prompt, generated = (old, 0) if new == 1 else (0, new)
    options = f"-t {tw.get_num_threads()} -p {prompt} -n {generated} -r 1 -o json".split()
    command, environment = [*command, "-m", gguf, *options], os.environ | allocator.ENVIRONMENT
    report = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return float(json.loads(report)[0]["avg_ns"]) / 1e9


def timed(run: Callable[[], object], tries: int = 1) -> Callable[[], float]:
    return lambda: median(time_calls(run)[0] for _ in range(tries))


def fastest_form(model: Any, rows: int, old: int, new: int) -> tuple[str, Callable[[], float]]:
    """Of transformers' code, judged on a short call. Packed weights need its plain loop over the experts."""
    usual = model.config._experts_implementation

    def run(experts: str, old: int, new: int) -> None:
        model.set_experts_implementation(experts)
        generate(model, rows, old, new)

    forms: dict[str, products.Function] = {"": partial(run, usual)}
    forms[products.PACKED] = products.packed(partial(run, "eager"), torch)
    forms["widened"] = products.routed(partial(run, "eager"), products.Route(widens=True), torch)
    trial = min(old, 128), min(new, 4)
    forms[products.PACKED](old, new)  # which packs the weights
    best = min(forms, key=lambda form: time_calls(partial(forms[form], *trial))[0])
    return best, timed(partial(forms[best], old, new))


def first_replies(name: str) -> list[float]:
    """From an empty cache, and then from the warm one."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, __file__, name, "--once"],
            {"TILEWRIGHT_CACHE_DIR": cache, "TILEWRIGHT_KERNELS": ""},
        )
        return [float(subprocess.check_output(command, env=os.environ | environment)) for _ in range(2)]


def report(
    name: str,
    path: str,
    cases: Cases,
    rounds: int,
    peer: Callable[[int, int], float] | None,
    with_stock: bool,
) -> None:
    ours, stock = accelerate(load(path)), with_stock and load(path)
    limits = {resource: machine.limit(resource) for resource in work(ours, 1, 1, 1)}
    generate(ours, 1, 1, 2)
    for case, (rows, old, new) in cases.items():
        contenders = {str(resource): timed(limit.run, 9) for resource, limit in limits.items()}
        contenders["ours"] = timed(partial(generate, ours, rows, old, new))
        if stock:
            form, contenders["transformers"] = fastest_form(stock, rows, old, new)
        if peer and rows == 1:
            contenders["llama.cpp"] = partial(peer, old, new)
        times = [{who: run() for who, run in contenders.items()} for _ in range(rounds)]
        shares = {
            resource: median(amount / limits[resource].work * each[resource] / each["ours"] for each in times)
            for resource, amount in work(ours, rows, old, new).items()
        }
        tightest = max(shares, key=shares.__getitem__)
        speedups = {who: median(each[who] / each["ours"] for each in times) for who in contenders}
        ratios = [f"{speedups[who]:.2f}x" if who in speedups else "" for who in ("transformers", "llama.cpp")]
        if stock and form:
            ratios[0] += f" ({form})"
        rate = rows * max(old, new) / median(each["ours"] for each in times)
        cells = name.rpartition("/")[2], case, f"{rate:,.0f}", f"{shares[tightest]:.0%} {tightest}", *ratios
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--llama-bench", help="ik_llama.cpp's")
    parser.add_argument("--gguf", nargs="*", default=[], help="for each model, a file of its shape")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--no-batch", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-transformers", action="store_true")
    parser.add_argument("--no-first-replies", action="store_true")
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if len(options.gguf) != (len(options.names) if options.llama_bench else 0):
        parser.error("--llama-bench goes with one --gguf file for each model")
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if options.once:
        model = accelerate(load(options.names[0]))
        start = time.perf_counter()
        generate(model, 1, 8, 1)
        return print(time.perf_counter() - start)
    if not options.no_transformers:  # otherwise it would help us alone
        allocator.reuse_freed_memory()
    print("| Model | Case | Tokens a second | Of limit | Against transformers | Against ik_llama.cpp |")
    print("|---|---|--:|--:|--:|--:|")
    cases = {
        name: case for name, case in cases_of(options.prompt).items() if case[0] == 1 or not options.no_batch
    }
    for number, name in enumerate(options.names):
        command = [options.llama_bench, "-rtr", "1", "-mmp", "0"]
        peer = partial(peer_seconds, command, options.gguf[number]) if options.gguf else None
        with tempfile.TemporaryDirectory() as folder:
            if name in CONFIGS:
                write_checkpoint(Path(folder), CONFIGS[name])
            path = folder if name in CONFIGS else name
            report(name, path, cases, options.rounds, peer, not options.no_transformers)
    published = [name for name in options.names if name not in {*CONFIGS, *SHAPES}]
    for name in [] if options.no_first_replies else published:
        cold, warm = first_replies(name)
        print(f"\nThe first token of {name}: {cold:.1f} s from an empty cache, {warm:.1f} s from a warm one.")


if __name__ == "__main__":
    main()
