"""Runs the benchmarks' scripts, and makes the files that they need."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class MissingInputError(Exception):
    pass


@dataclass(frozen=True)
class Bench:
    work: Path  # keeps the GGUF files from one run to the next
    llama: Path | None
    converter: Path | None
    text: Path | None

    def python(self, *arguments: object) -> str:
        """What it prints, which is also shown as it comes."""
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/python")])}
        command, lines = [sys.executable, *map(str, arguments)], []
        print("$", shlex.join(command), flush=True)
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | paths, stdout=subprocess.PIPE) as process:
            for line in map(bytes.decode, process.stdout or ()):
                print(line, end="", flush=True)
                lines.append(line)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return "".join(lines)

    def script(self, name: str, *arguments: object) -> str:
        return self.python(f"benchmarks/{name}.py", *arguments)

    def of_llama(self, path: str) -> Path:
        if self.llama is None or not (self.llama / path).exists():
            raise MissingInputError(f"it needs --llama, a checkout of ik_llama.cpp that has {path}")
        return self.llama / path

    def shaped_gguf(self, architecture: str, kind: str) -> Path:
        file = self.work / f"{architecture}-{kind}.gguf"
        if not file.exists():
            self.script("shaped_gguf", architecture, self._unfinished, "--type", kind)
            self._unfinished.rename(file)
        return file

    def published_gguf(self, model: str, kind: str) -> Path:
        file = self.work / f"{model.rpartition('/')[2]}-{kind}.gguf"
        if file.exists():
            return file
        if kind == "BF16":
            from huggingface_hub import snapshot_download

            if self.converter is None:
                raise MissingInputError("it needs --converter, llama.cpp's convert_hf_to_gguf.py")
            folder = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
            self.python(self.converter, folder, "--outtype", "bf16", "--outfile", self._unfinished)
        else:
            program, source = self.of_llama("build/bin/llama-quantize"), self.published_gguf(model, "BF16")
            subprocess.run([program, source, self._unfinished, kind], check=True)
        return self._unfinished.rename(file)

    @property
    def _unfinished(self) -> Path:
        return self.work / "unfinished.gguf"
