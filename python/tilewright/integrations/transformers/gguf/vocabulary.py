"""A GGUF file's tokenizer and chat template, and the tokens that end a reply."""

from typing import Any

import gguf
import transformers
from tokenizers import Regex, models, pre_tokenizers  # type: ignore[import-untyped, unused-ignore]
from transformers.integrations.gguf import convert_gguf_tokenizer, get_gguf_tokenizer, read_gguf_metadata
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS

from tilewright.integrations.transformers.gguf.file import File
from tilewright.models.settings import interpreting

_LIKE_GPT2 = (None, "default", "gpt-2", "phi-2", "mpt", "olmo")
_SINGLE_DIGITS = ("smollm", "refact", "starcoder", "codeshell", "command-r", "exaone", "minerva-7b")
_PATTERNS = {
    **dict.fromkeys(
        ["bailingmoe", "bailingmoe2"],
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*"
        r"|\s*[\r\n]|\s+(?!\S)|\s+",
    ),
    "bloom": " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+",
    "stablelm2": GGUF_PRE_TOKENIZER_SPLITS["qwen2"],
}
_ENDS = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>"}
_ENDS |= {"<|endoftext|>", "<|end_of_text|>", "<|role_end|>"}
_GPT_OSS_ENDS = {"<|return|>", "<|call|>", "<|endoftext|>"}  # its <|end|> closes only a part of a reply


def tokenizer_of(file: File) -> Any:
    if "tokenizer.ggml.tokens" not in file.metadata:
        raise ValueError(f"{file.name} has no vocabulary")
    with interpreting(f"the vocabulary of {file.name}"):
        return _tokenizer(file)


def _tokenizer(file: File) -> Any:
    architecture, vocabulary, options = get_gguf_tokenizer(file.path)
    backend, _ = convert_gguf_tokenizer(architecture, vocabulary)
    if vocabulary["tokenizer_type"] == "gpt2":
        _match_spaces_whole(backend, vocabulary)
        splitting = vocabulary.get("pre_tokenizer_type")
        if splitting not in (*GGUF_PRE_TOKENIZER_SPLITS, *_LIKE_GPT2):
            backend.pre_tokenizer = pre_tokenizers.Sequence(_splitters(file, splitting))
        is_llama3 = GGUF_PRE_TOKENIZER_SPLITS.get(splitting or "") == GGUF_PRE_TOKENIZER_SPLITS["llama3"]
        backend.model.ignore_merges = is_llama3 or splitting == "tekken"  # a word that is a token stays whole
        options.setdefault("add_bos_token", is_llama3 and splitting not in ("dbrx", "smaug-bpe"))
    wrap: Any = transformers.PreTrainedTokenizerFast
    return wrap(tokenizer_object=backend, **options)


def _match_spaces_whole(backend: Any, vocabulary: dict[str, Any]) -> None:
    """GPT-NeoX's vocabulary adds tokens for runs of spaces, which transformers loses."""
    tokens, kinds = vocabulary["tokens"], vocabulary.get("token_type", ())
    added = (token for token, kind in zip(tokens, kinds, strict=False) if kind == gguf.TokenType.USER_DEFINED)
    if spaces := [token for token in added if token.isspace()]:
        merges = [tuple(merge.split(" ")) for merge in vocabulary["merges"]]
        backend.model = models.BPE({token: id for id, token in enumerate(tokens)}, merges)
        backend.add_tokens(spaces)


def _splitters(file: File, name: Any) -> list[Any]:
    """A file only names the way in which its text is split. transformers would take these for GPT-2's."""
    words = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name not in _PATTERNS)
    if name in _SINGLE_DIGITS:
        return [pre_tokenizers.Digits(individual_digits=True), words]
    if name in _PATTERNS:
        return [pre_tokenizers.Split(Regex(_PATTERNS[name]), "isolated"), words]
    if name == "falcon":
        threes = pre_tokenizers.Split(Regex("[0-9]{3}"), "isolated")
        return [pre_tokenizers.Punctuation("contiguous"), words, pre_tokenizers.Digits(), threes]
    raise ValueError(f"{file.name} splits text in the way called {name!r}, which is not implemented")


def end_tokens(file: File) -> list[int]:
    """A file names at most three, often not the one that ends a turn. llama.cpp too knows those by text."""
    metadata, _ = read_gguf_metadata(file.path, ["tokenizer.ggml.tokens"])
    named = [metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
    ends = _GPT_OSS_ENDS if file.architecture == "gpt-oss" else _ENDS
    spelled = [id for id, token in enumerate(metadata.get("tokenizer.ggml.tokens", [])) if token in ends]
    return list(dict.fromkeys(id for id in (*named, *spelled) if id is not None))
