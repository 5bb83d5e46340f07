"""How each marked block of the manual is measured. A job gives its Markdown."""

import collections
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from . import pages
from .bench import ROOT, Bench, MissingInputError

Job: TypeAlias = Callable[[Bench], str]
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
LLAMA_BENCH = "build/bin/llama-bench"


def _script(name: str, *arguments: object) -> Job:
    return lambda bench: bench.script(name, *arguments)


def _operators(bench: Bench) -> str:
    with tempfile.TemporaryDirectory() as folder:
        table, chart = Path(folder, "table.md"), Path(folder, "chart.svg")
        bench.python("-m", "tilewright", "bench", "--markdown", table, "--chart", chart)
        (ROOT / "docs/performance.svg").write_bytes(chart.read_bytes())
        return table.read_text(encoding="utf-8").rpartition("\n<!--")[0]  # without its seal


def _formats(bench: Bench) -> str:
    one, stored = bench.script("formats"), bench.script("formats", "--as-stored")
    many = bench.script("formats", "--tokens", 512, "--shape", 4096, 7168, "--rounds", 7)
    table = pages.beside(one, stored, {"Of the memory limit": "As stored: of the limit"})
    return pages.beside(table, many, {"Against bfloat16": "512 tokens: against bfloat16"})


def _models(bench: Bench) -> str:
    peer = "--llama-bench", bench.of_llama(LLAMA_BENCH)
    files = [*(bench.published_gguf(model, "BF16") for model in PUBLISHED), bench.shaped_gguf("ling", "BF16")]
    text = bench.script("models", *PUBLISHED, "ling", "--no-transformers", *peer, "--gguf", *files)
    return f"{pages.stacked([text])}\n\n{pages.prose(text)}"


def _hybrids(bench: Bench) -> str:
    """A process for each model, since their memory adds up."""
    names = bench.python("-c", "from benchmarks.architectures import SHAPES; print(*SHAPES)").split()
    # On 2,048 tokens, transformers' run of this one takes more than 23 GB.
    prompts = dict.fromkeys(names, 2048) | {"GLM-5.3-Flash": 512}
    options = "--no-batch", "--rounds", 3, "--prompt"
    return pages.stacked([bench.script("models", name, *options, prompts[name]) for name in names])


def _against_llama(bench: Bench, files: list[Path], *options: object) -> str:
    program = shlex.quote(str(bench.of_llama(LLAMA_BENCH)))
    peers = (word for rtr in "01" for word in ("--peer", "ik_llama.cpp", f"{program} -mmp 0 -rtr {rtr}"))
    return bench.script("gguf_models", *files, *peers, *options)


def _gguf(bench: Bench) -> str:
    files = [bench.published_gguf(model, kind) for model in PUBLISHED for kind in ("Q4_0", "Q4_K_M", "Q8_0")]
    return _against_llama(bench, files)


def _hybrid_gguf(bench: Bench) -> str:
    shapes = [("qwen35", "BF16"), ("qwen35", "Q8_0"), ("qwen35", "Q4_0"), ("gpt-oss", "Q8_0")]
    files = [bench.shaped_gguf(*each) for each in shapes]
    return _against_llama(bench, files, "--prompt", 2048, "--rounds", 3)


def _perplexity(bench: Bench) -> str:
    if bench.text is None:
        raise MissingInputError("it needs --text, a file of Newton's Opticks")
    return bench.script("perplexity", bench.text)


def _agent(bench: Bench) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return bench.script("agent/run", folder, "--tune-seconds", 15)


def _serving(bench: Bench) -> str:
    runs = ((engine, model) for model in ("deepseek", "ling") for engine in ("vllm", "sglang"))
    return pages.stacked([bench.script("serving", *run) for run in runs])


def _ranks(bench: Bench) -> str:
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"
    return bench.python(*launch, "benchmarks/ranks.py")


def _coverage(bench: Bench) -> str:
    start = "import os, runpy; os.environ['TILEWRIGHT_CHECK'] = '1'"
    rows = bench.python("-c", f"{start}; runpy.run_module('integrations.transformers.zoo', {{}}, '__main__')")
    counts = collections.Counter(row[1].capitalize() for row in pages.cells(rows))
    meanings = {
        "Whole": ": one call a step, with nothing left to PyTorch",
        "In part": ": the model's own code, with our linear layers",
        "Not built": ", so not checked",
        "Refused": "",
        "Wrong": "",
    }
    shares = [[x + meanings[x], str(counts[x]), f"{counts[x] / counts.total():.1%}"] for x in meanings]
    return pages.table([["Outcome", "Types", "Share"], ["---", "--:", "--:"], *shares])


JOBS: dict[str, Job] = {
    "operators": _operators,
    "tuning": _script("tuning", "", 25),
    "compilers": _script("compilers"),
    "back-end": _script("inductor"),
    "masks": _script("masks"),
    "convolutions": _script("convolutions"),
    "sorting": _script("sorting"),
    "many-cores": _script("many_cores"),
    "models": _models,
    "hybrids": _hybrids,
    "hybrid-gguf": _hybrid_gguf,
    "compressed-attention": _script("compressed_attention"),
    "formats": _formats,
    "gguf": _gguf,
    "perplexity": _perplexity,
    "compiling": _script("decoder", 1),
    "layers": _script("layers", 16384),
    "agent": _agent,
    "serving": _serving,
    "scaling": _script("scaling"),
    "ranks": _ranks,
    "coverage": _coverage,
}
