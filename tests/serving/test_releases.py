"""`accelerate` under the engines' older releases of PyTorch, and SGLang's of transformers."""

import os
import tomllib
from pathlib import Path

import pytest

from serving.servers import run

TESTS = Path(__file__).parents[1]


def answers(engine, directory, *names):
    path = os.pathsep.join(map(str, [TESTS, TESTS / "python"]))
    arguments = "-B", "-m", "serving.older", directory, *names
    status, output = run(engine, "python", *arguments, PYTHONPATH=path, TILEWRIGHT_CHECK="1")
    assert status == 0, output
    return [line.removeprefix("-> ") for line in output.splitlines() if line.startswith("->")]


@pytest.mark.engine("sglang")
def test_the_oldest_release_that_we_take(tmp_path):
    release, *results, ling = answers("sglang", tmp_path, "gpt_oss", "deepseek", "tiny")
    extras = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert f"transformers>={release.rpartition('.')[0]}" in extras["torch"]
    assert results == ["gpt_oss is right", "deepseek is right"]
    assert ling == f"Ling-3.0 needs transformers 5.25 or later, but {release} is installed"


@pytest.mark.long
def test_more_models(tmp_path, pytestconfig):
    engine = pytestconfig.option.engine
    names = ["gemma2", "granitemoe", "glm", "kimi", "fp8", *["deepseek", "tiny"] * (engine == "vllm")]
    assert answers(engine, tmp_path, *names)[1:] == [f"{name} is right" for name in names]
