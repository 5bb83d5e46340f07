"""`tilewright generate`."""

import base64
import json
import re
import shutil
import subprocess
import sys

import pytest
import tiktoken
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from models import published
from tilewright.cli.errors import CommandError
from tilewright.cli.generate import run_generate
from tilewright.integrations.transformers.tokenizer import load_tokenizer

PROMPT = "w5 w17 w90 w3"


def words(ids):
    return " ".join(f"w{i}" for i in ids)


def greedy(case, ids, count):
    for _ in range(count):
        ids = [*ids, int(case.exact(torch.tensor(ids))[-1].argmax())]
    return words(ids[-count:])


@pytest.fixture
def directory(cases, tmp_path):
    directory = shutil.copytree(cases("flash").directory, tmp_path / "ling")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(99)}, unk_token="w1"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "w7 {{ messages[0].content }}{% if add_generation_prompt %} w8{% endif %}"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(directory)
    return directory


def generate(directory, prompt=PROMPT, **options):
    run_generate(
        str(directory), prompt, **{"tokens": 6, "chat": False, "temperature": 0, "seed": 0} | options
    )


def test_the_command_prints_text_and_then_times(cases, directory):
    command = ["-m", "tilewright", "generate", directory, "--prompt", PROMPT, "--max-new-tokens", "6"]
    process = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert process.stdout.strip() == greedy(cases("flash"), [5, 17, 90, 3], 6)
    time = r"[\d.,]+ [mu]?s"
    assert re.fullmatch(f"TTFT {time} for 4 prompt tokens, TPOT {time} for 6 new tokens\n", process.stderr)


def test_chat_and_a_single_token(cases, directory, capsys):
    generate(directory, chat=True, tokens=1)
    out, err = capsys.readouterr()
    assert out.strip() == greedy(cases("flash"), [7, 5, 17, 90, 3, 8], 1)
    assert "for 6 prompt tokens, TPOT n/a for 1 new token" in err


def test_sampling_follows_the_seed(directory, capsys):
    for seed in (1, 1, 2):
        generate(directory, temperature=2.0, seed=seed)
    first, again, other = capsys.readouterr().out.splitlines()
    assert first == again != other


def test_a_tiktoken_vocabulary_splits_text_as_its_own_code_says(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    text, parts = "someCase中文12", [r"\p{Han}+", r"\p{Lu}?[\p{L}&&[^\p{Han}\p{Lu}]]+", r"\p{N}", r"\P{L}"]
    pieces = [bytes([byte]) for byte in range(256)] + [b"eC", b"e\xe4", b"12", b"so", b"Ca", b"\xe4\xb8"]
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    lines = [f"{base64.b64encode(piece).decode()} {rank}\n" for piece, rank in ranks.items()]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    settings = {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}}
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(settings | {"tokenizer_class": "TikTokenTokenizer"})
    )
    code, config = tmp_path / "tokenization_kimi.py", cases("kimi").stock.config
    code.write_text(f"raise AssertionError\nclass TikTokenTokenizer:\n    pat_str = '|'.join({parts!r})\n")
    theirs = tiktoken.Encoding("own", pat_str="|".join(parts), mergeable_ranks=ranks, special_tokens={})
    assert load_tokenizer(str(tmp_path), config).encode(text) == theirs.encode(text)
    code.write_text("pat_str = read_pattern()\n")
    with pytest.raises(ValueError, match="how it splits text is unknown"):
        load_tokenizer(str(tmp_path), config)


def test_failures_name_their_cause(cases, directory):
    with pytest.raises(CommandError, match="the prompt has no tokens"):
        generate(directory, prompt="")
    with pytest.raises(CommandError, match="gives id 98, which the model's vocabulary lacks"):
        generate(directory, prompt="w98")
    case = cases("flash")
    published.write(directory, case.config, {k: v for k, v in case.tensors.items() if k != "lm_head.weight"})
    with pytest.raises(ValueError, match=r"lacks 1 tensor, such as lm_head\.weight"):
        generate(directory)
    (directory / "model-00002-of-00003.safetensors").write_bytes(b"cut short")
    with pytest.raises(CommandError, match=r"cannot load .*ling"):
        generate(directory)
    (directory / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(ValueError, match="'vit', for which transformers has no causal language model"):
        generate(directory)
    (directory / "config.json").unlink()
    with pytest.raises((ValueError, OSError), match=r"config\.json"):
        generate(directory)
