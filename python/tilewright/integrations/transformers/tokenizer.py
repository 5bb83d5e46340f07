"""A checkpoint's tokenizer, without running the checkpoint's code."""

import ast
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Regex, pre_tokenizers  # type: ignore[import-untyped, unused-ignore]
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils.hub import cached_file, has_file


def load_tokenizer(name: str, config: Any) -> Any:
    """A tiktoken vocabulary, such as Kimi's, does not say how text is split. transformers would guess."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is not None and _is_guess(backend.pre_tokenizer) and not has_file(name, "tokenizer.json"):
        backend.pre_tokenizer = _splitter(_published_pattern(name))
    return tokenizer


def _splitter(pattern: str) -> Any:
    words = pre_tokenizers.Split(Regex(pattern), behavior="isolated")
    return pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _is_guess(splitter: Any) -> bool:
    generic = _splitter(TikTokenConverter().pattern)  # type: ignore[no-untyped-call]
    return splitter is not None and bool(splitter.__getstate__() == generic.__getstate__())


def _published_pattern(name: str) -> str:
    """`pat_str`, from the text of the tokenizer's module."""
    classes = get_tokenizer_config(name).get("auto_map", {}).get("AutoTokenizer", [])
    for module in (entry.rpartition("--")[2].rpartition(".")[0] for entry in classes if entry):
        for node in ast.walk(ast.parse(Path(cached_file(name, f"{module}.py") or "").read_bytes())):
            match node:
                case ast.Assign(targets=[ast.Name(id="pat_str")], value=value) if pattern := _text(value):
                    return pattern
    raise ValueError(
        f"{name} has a tiktoken vocabulary, but no tokenizer.json and no constant pat_str in its tokenizer's "
        "code, so how it splits text is unknown"
    )


def _text(node: ast.expr) -> str | None:
    """The value of a string literal, or of one that joins a list of them."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Call(ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(items) | ast.Tuple(items)]):
            parts = [part for item in items if (part := _text(item)) is not None]
            return glue.join(parts) if len(parts) == len(items) else None
    return None
