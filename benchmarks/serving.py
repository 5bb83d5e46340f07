"""An engine under `vllm bench serve`: `python benchmarks/serving.py vllm|sglang deepseek|ling [OPTION...]`.

It uses the environments that `make test-vllm` and `make test-sglang` make. The models are in checkpoints.py.
 Any options go to the server.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from checkpoints import CONFIGS, write_checkpoint
from tilewright.tools import machine, units

ENVIRONMENTS, HOST = Path(__file__).parents[1] / ".venv", "127.0.0.1"
PRIVATE = dict.fromkeys(["HF_HUB_OFFLINE", "DO_NOT_TRACK", "VLLM_NO_USAGE_STATS"], "1")
PRIVATE |= dict.fromkeys(["VLLM_HOST_IP", "SGLANG_HOST_IP"], HOST)
OPTIONS = {
    "vllm": "--max-model-len 4096 --kv-cache-memory-bytes 1G",
    "sglang": "--context-length 4096 --max-total-tokens 32768 --max-mamba-cache-size 48",
}
# The tokens of each prompt and of each reply, how many requests there are, and how many of them at once.
CASES = [(256, 32, 3, 1), (128, 64, 8, 8), (3072, 32, 1, 1)]


@contextmanager
def serving(engine: str, directory: Path, options: list[str]) -> Iterator[str]:
    with socket.create_server((HOST, 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [ENVIRONMENTS / engine / "bin" / engine, "serve", directory, "--host", HOST, "--port", port]
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(
            [*map(str, command), *OPTIONS[engine].split(), *options], stdout=log, stderr=log, process_group=0
        )
    try:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"http://{HOST}:{port}/health"):
                break
            time.sleep(1)
        else:
            sys.exit((directory / "log").read_text())
        yield f"http://{HOST}:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def measure(url: str, directory: Path, prompt: int, reply: int, requests: int, at_once: int) -> list[str]:
    result = directory / "result.json"
    options = (
        f"--base-url {url} --dataset-name random --input-len {prompt} --output-len {reply} --seed {prompt}"
    )
    options += (
        f" --num-prompts {requests} --max-concurrency {at_once} --ignore-eos --temperature 0 --save-result"
    )
    command = [
        ENVIRONMENTS / "vllm/bin/vllm",
        "bench",
        "serve",
        "--model",
        directory,
        "--result-filename",
        result,
    ]
    client = subprocess.run([*map(str, command), *options.split()], capture_output=True, text=True)
    if (
        client.returncode
        or (found := json.loads(result.read_text()))["total_output_tokens"] != requests * reply
    ):
        sys.exit(client.stdout + client.stderr)
    times = [units.duration(found[f"median_{name}_ms"] / 1000) for name in ("ttft", "tpot")]
    rates = [f"{found[f'{name}_throughput']:.1f}" for name in ("output", "total_token")]
    return [f"{prompt:,} + {reply}", str(at_once), *times, *rates]


def main(engine: str, model: str, *options: str) -> None:
    os.environ.update(PRIVATE)
    print(machine.describe(), "\n")
    print("| Model | Engine | Tokens | Clients | TTFT | TPOT | Output tokens/s | All tokens/s |")
    print("|---|---|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        write_checkpoint(Path(name), CONFIGS[model])
        with serving(engine, Path(name), list(options)) as url:
            for case in CASES:
                print("|", " | ".join([model, engine, *measure(url, Path(name), *case)]), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in OPTIONS or sys.argv[2] not in CONFIGS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
