"""Models from GGUF files, against transformers' models with the same weights dequantised."""

import subprocess
import sys

import numpy as np
import pytest
import torch

gguf = pytest.importorskip("gguf")

from integrations.transformers.gguf_files import (  # noqa: E402
    MODELS,
    QWEN_KEYS,
    Type,
    converted,
    qwen35,
    random_model,
    write,
)
from tilewright import formats  # noqa: E402
from tilewright.cli.errors import CommandError  # noqa: E402
from tilewright.cli.generate import run_generate  # noqa: E402
from tilewright.integrations.transformers.gguf.loading import open_file, read_model  # noqa: E402
from tilewright.models.packed import PackedTensor  # noqa: E402
from tilewright.torch import coverage, load_gguf, load_gguf_tokenizer  # noqa: E402

pytestmark = pytest.mark.usefixtures("interpreted")

IDS = torch.arange(5, 17)[None]
TOKENS = ["<s>", "<|im_end|>", "</s>", "Ġ", "a", "b", "ab", "Ġab", "1", "2", "12", "Ġ1"]
VOCABULARY = {
    "ggml.model": "gpt2",
    "ggml.pre": "smollm",
    "ggml.tokens": TOKENS + [f"w{i}" for i in range(len(TOKENS), 96)],
    "ggml.token_type": [3] * 3 + [1] * 93,
    "ggml.merges": ["a b", "Ġ ab", "1 2", "Ġ 1"],
    "ggml.bos_token_id": 0,
    "ggml.eos_token_id": 2,
    "chat_template": "<s>{{ messages[0].content }}{% if add_generation_prompt %} ab{% endif %}",
}


def mixed(name):
    return "Q8_0" if "embd" in name else "Q5_0" if "down" in name else "Q4_0"


def values(x):
    return x.dequantize() if isinstance(x, PackedTensor) else x


def assert_same_weights(model, reference):
    ours, theirs = model.state_dict(), reference.state_dict()
    assert ours.keys() == theirs.keys()
    for name, x in ours.items():
        torch.testing.assert_close(values(x), theirs[name].to(x.dtype), rtol=1e-5, atol=1e-6, msg=name)


def error_of(model, reference):
    exact = reference(IDS).logits
    return float((model(IDS).logits - exact).norm() / exact.norm())


@pytest.fixture
def llama():
    model = random_model("llama")
    return model, converted("llama", model, mixed)


@pytest.mark.parametrize("architecture", MODELS)
def test_a_file_of_floats_gives_the_model_that_it_was_made_from(tmp_path, architecture):
    reference = random_model(architecture)
    path = write(tmp_path / "m.gguf", architecture, converted(architecture, reference, lambda _: "F32"))
    model = read_model(open_file(path))
    assert model.dtype == torch.float32
    assert_same_weights(model, reference)
    assert error_of(model, reference) < 1e-5


@pytest.mark.parametrize("architecture", MODELS)
def test_quantised_matrices_stay_packed(tmp_path, architecture):
    reference = random_model(architecture)
    path = write(tmp_path / "m.gguf", architecture, converted(architecture, reference, mixed))
    model = read_model(open_file(path), torch.float32)
    assert_same_weights(model, reference)
    plain = [name for name, x in model.named_parameters() if x.ndim > 1 and not isinstance(x, PackedTensor)]
    assert {name.split(".")[-2] for name in plain} <= {"router", "gate", "conv1d", "kv_b_proj", "wpe"}
    is_tied = model.lm_head.weight is model.get_input_embeddings().weight
    assert is_tied == reference.config.tie_word_embeddings


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_accelerated_model_gives_the_same_logits(tmp_path, monkeypatch, architecture, is_compiled):
    if is_compiled:
        monkeypatch.delenv("TILEWRIGHT_CHECK")
    reference = random_model(architecture)
    write(tmp_path / "m.gguf", architecture, converted(architecture, reference, mixed))
    model = load_gguf(tmp_path, "m.gguf", dtype=torch.float32)
    exact, logits = reference(IDS).logits, model(IDS).logits
    # The activations are rounded to int8, which may also change one token's experts.
    assert ((logits - exact).norm(dim=-1) / exact.norm(dim=-1)).median() < 0.05


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["qwen35", "qwen35moe"])
def test_qwen35_runs_as_one_kernel(tmp_path, architecture):
    reference, tensors = qwen35(architecture)
    model = load_gguf(write(tmp_path / "m.gguf", architecture, tensors, QWEN_KEYS), dtype=torch.float32)
    assert_same_weights(model, reference)
    assert isinstance(model.model.layers[0].linear_attn.in_proj_qkv.weight, PackedTensor)
    assert not coverage(torch.compiler.disable(model.generate), IDS[:, :3], max_new_tokens=2).reasons
    assert error_of(model, reference) < 0.05


@pytest.mark.parametrize(
    ("kind", "dtype"), [("F16", torch.float16), ("BF16", torch.bfloat16), ("Q8_0", torch.bfloat16)]
)
def test_the_default_type_follows_the_file(tmp_path, kind, dtype):
    reference = random_model("gpt2")
    model = read_model(
        open_file(write(tmp_path / "m.gguf", "gpt2", converted("gpt2", reference, lambda _: kind)))
    )
    assert {x.dtype for x in model.parameters()} == {dtype}
    assert_same_weights(model, reference)


def test_mxfp4_whose_rows_are_not_whole_words_is_interleaved_too(tmp_path):
    reference = random_model("granitemoe")
    tensors = converted("granitemoe", reference, lambda name: "MXFP4" if "exps" in name else "Q8_0")
    model = read_model(open_file(write(tmp_path / "m.gguf", "granitemoe", tensors)), torch.float32)
    assert_same_weights(model, reference)
    stacks = [x.weight for x in model.parameters() if x.ndim == 3]
    assert stacks and all(isinstance(x.parts[0], formats.Interleaved) for x in stacks)


def test_a_vocabulary_of_an_odd_size_is_interleaved_too(tmp_path, llama):
    rows = np.random.default_rng(0).standard_normal((4099, llama[0].config.hidden_size), np.float32)
    stored = gguf.quantize(rows, Type.Q8_0), Type.Q8_0
    tensors = llama[1] | {name: stored for name in ("token_embd.weight", "output.weight") if name in llama[1]}
    model = read_model(open_file(write(tmp_path / "m.gguf", "llama", tensors)), torch.float32)
    head = model.lm_head.weight
    assert head.weight.parts[0].spare > 0
    np.testing.assert_allclose(head.dequantize(), gguf.dequantize(*stored), atol=1e-6)


def test_blocks_of_256_keep_their_bytes_when_rows_are_reordered(tmp_path, llama):
    """The `gguf` package cannot make these, so the bytes are random, but for small scales."""
    _, tensors = llama
    rng, keys = np.random.default_rng(0), MODELS["llama"][1] | {"embedding_length": 256}
    for name, (data, kind) in tensors.items():
        shape = gguf.dequantize(data, kind).shape
        if "norm" in name or "attn_output.bias" in name:
            tensors[name] = np.ones(256, np.float32), Type.F32
        elif name.endswith(("attn_output.weight", "ffn_down.weight")):
            tensors[name] = np.zeros((256, shape[1]), np.float32), Type.F32
        elif len(shape) == 2:
            blocks = rng.integers(256, size=(shape[0], 144), dtype=np.uint8)
            blocks[:, :4] = np.float16([1e-3, 1e-2]).view(np.uint8)
            tensors[name] = blocks, Type.Q4_K
    model = read_model(open_file(write(tmp_path / "m.gguf", "llama", tensors, keys)), torch.float32)
    pairs = gguf.dequantize(*tensors["blk.1.attn_k.weight"]).reshape(2, 16, 2, 256)
    halves = np.concatenate([pairs[:, :, 0], pairs[:, :, 1]], axis=1).reshape(64, 256)
    np.testing.assert_allclose(model.model.layers[1].self_attn.k_proj.weight.dequantize(), halves, atol=1e-6)


def test_gate_and_up_experts_of_different_types_are_decoded_with_a_warning(tmp_path):
    reference = random_model("granitemoe")
    tensors = converted("granitemoe", reference, lambda name: "Q8_0" if "1.ffn_up" in name else "Q4_0")
    with pytest.warns(UserWarning, match=r"gate and up differ in type \(Q4_0 and Q8_0\)"):
        model = read_model(open_file(write(tmp_path / "m.gguf", "granitemoe", tensors)), torch.float32)
    assert_same_weights(model, reference)
    assert isinstance(model.model.layers[0].block_sparse_moe.experts.gate_up_proj, PackedTensor)


def test_a_split_file_is_read_from_its_first_part(tmp_path, llama):
    reference, tensors = llama
    write(tmp_path / "m.gguf", "llama", tensors, split_max_tensors=12)
    first, second, third = sorted(tmp_path.iterdir())
    assert_same_weights(read_model(open_file(first), torch.float32), reference)
    with pytest.raises(ValueError, match="is part 2 of 3 of a split file: name the first part"):
        load_gguf(second)
    third.unlink()
    with pytest.raises(FileNotFoundError, match=third.name):
        load_gguf(first)
    with pytest.raises(ValueError, match=r"its name must end in -00001-of-00003\.gguf"):
        load_gguf(first.rename(tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"blk.0.ffn_up.weight": (np.zeros((96, 84), np.uint8), Type.Q2_K)},
            "blk.0.ffn_up.weight .* type Q2_K",
        ),
        ({"blk.1.ffn_up.weight": None}, "lacks the tensor blk.1.ffn_up.weight"),
        (
            {"blk.1.attn_q_norm.weight": (np.ones(32, np.float32), Type.F32)},
            "no place for, such as blk.1.attn_q_n",
        ),
        (
            {"blk.1.attn_k.weight": (np.ones((96, 64), np.float32), Type.F32)},
            r"is \[96, 64\] .* of \[64, 64\]",
        ),
        (
            {"blk.1.ffn_up.weight": (np.ones((64, 96), np.float32), Type.F32)},
            r"is \[64, 96\] .* of \[96, 64\]",
        ),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(tmp_path, llama, changes, message):
    tensors = {name: x for name, x in (llama[1] | changes).items() if x}
    with pytest.raises(ValueError, match=message):
        load_gguf(write(tmp_path / "m.gguf", "llama", tensors))


def test_settings_that_we_cannot_run_are_refused_by_name(tmp_path, llama):
    path, tensors, keys = tmp_path / "m.gguf", llama[1], MODELS["llama"][1]
    with pytest.raises(ValueError, match="unknown architecture 'rwkv7'"):
        load_gguf(write(path, "rwkv7", tensors, keys))
    with pytest.raises(ValueError, match=r"lacks the setting granitemoe\.expert_count"):
        load_gguf(write(path, "granitemoe", tensors, keys))
    with pytest.raises(ValueError, match=r"lacks the setting llama\.block_count"):
        load_gguf(write(path, "llama", tensors, {key: x for key, x in keys.items() if key != "block_count"}))
    del tensors["rope_freqs.weight"]
    with pytest.raises(ValueError, match=r"llama\.rope\.scaling\.type='longrope' is not implemented"):
        load_gguf(write(path, "llama", tensors, keys | {"rope.scaling.type": "longrope"}))


def test_a_damaged_or_foreign_file_is_refused(tmp_path, llama):
    path = write(tmp_path / "m.gguf", "llama", llama[1], vocabulary=VOCABULARY)
    whole = path.read_bytes()
    kind = whole.index(b"token_embd.weight") + len("token_embd.weight") + 4 + 2 * 8
    cut = [(whole[:size], "is truncated or damaged") for size in (6, 30, 900, kind, 9000, len(whole) - 40)]
    for data, message in [
        *cut,
        (b"", "is not a GGUF file"),
        (b"PK\3\4" + whole[4:], "is not a GGUF file"),
        (b"GGUF\0\0\0\3" + whole[8:], "is a big-endian GGUF file"),
        (
            whole[:kind] + b"\x90" + whole[kind + 1 :],
            "has a tensor of the type number 144, which is not impl",
        ),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"m.gguf {message}"):
            load_gguf(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"block_count": 2**31},
            r"llama\.block_count=2147483648, but it must be a whole number from 0 to 29",
        ),
        ({"attention.key_length": 2**31}, r"llama\.attention\.key_length=2147483648, but it must be"),
        ({"embedding_length": "wide"}, r"llama\.embedding_length='wide', but it must be"),
        ({"rope.freq_base": "high"}, r"the metadata of .*m\.gguf has a value that is missing or wrong"),
    ],
)
def test_a_damaged_setting_is_refused_before_a_model_is_built(tmp_path, llama, changes, message):
    with pytest.raises(ValueError, match=message):
        load_gguf(write(tmp_path / "m.gguf", "llama", llama[1], MODELS["llama"][1] | changes))


def test_a_tensor_without_rows_is_refused(tmp_path, llama):
    tensors = llama[1] | {"token_embd.weight": (np.ones((0, 64), np.float32), Type.F32)}
    with pytest.raises(ValueError, match=r"token_embd\.weight in .* has the shape \[0, 64\]"):
        load_gguf(write(tmp_path / "m.gguf", "llama", tensors))


@pytest.mark.parametrize(
    "changes",
    [{"ggml.merges": ["a z"]}, {"ggml.tokens": 3}, {"ggml.tokens": ["a", "b"], "ggml.merges": ["a b"]}],
    ids=["an Exception", "a TypeError", "a panic in Rust"],
)
def test_a_damaged_vocabulary_is_refused(tmp_path, llama, changes):
    vocabulary = VOCABULARY | {"ggml.eos_token_id": 1, "ggml.token_type": [1, 1]} | changes
    with pytest.raises(ValueError, match=r"the vocabulary of .*m\.gguf has a value that is missing or wrong"):
        load_gguf_tokenizer(write(tmp_path / "m.gguf", "llama", llama[1], vocabulary=vocabulary))


def test_the_tokenizer_splits_text_in_the_way_that_the_file_names(tmp_path, llama):
    def tokenizer(**changes):
        vocabulary = VOCABULARY | {f"ggml.{key}": value for key, value in changes.items()}
        return load_gguf_tokenizer(write(tmp_path / "m.gguf", "llama", llama[1], vocabulary=vocabulary))

    assert tokenizer().tokenize("ab ab 12<|im_end|>") == ["ab", "Ġab", "Ġ", "1", "2", "<|im_end|>"]
    assert tokenizer(pre="gpt-2").tokenize("12") == ["12"]
    assert tokenizer()("ab").input_ids == [6]
    assert tokenizer(add_bos_token=True)("ab").input_ids == [0, 6]
    with pytest.raises(ValueError, match="splits text in the way called 'unheard-of'"):
        tokenizer(pre="unheard-of")
    with pytest.raises(ValueError, match="has no vocabulary"):
        load_gguf_tokenizer(write(tmp_path / "m.gguf", "llama", llama[1]))


def test_a_reply_ends_at_the_end_of_a_turn_too(tmp_path, llama):
    path = write(tmp_path / "m.gguf", "llama", llama[1], vocabulary=VOCABULARY)
    assert read_model(open_file(path)).generation_config.eos_token_id == [2, 1]


def test_generate_takes_a_file_and_its_chat_template(tmp_path, capsys):
    reference = random_model("granitemoe")
    tensors = converted("granitemoe", reference, lambda _: "F32")
    path = write(tmp_path / "m.gguf", "granitemoe", tensors, vocabulary=VOCABULARY)
    run_generate(str(path), "a1", tokens=3, chat=True, temperature=0, seed=0)
    ids = torch.tensor([[0, 4, 8, 7]])
    reply = reference.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3)[0, 4:]
    out, err = capsys.readouterr()
    assert out.strip() == "".join(VOCABULARY["ggml.tokens"][id] for id in reply).replace("Ġ", " ").strip()
    assert "for 4 prompt tokens" in err
    with pytest.raises(CommandError, match="--quantize is for checkpoints of floats"):
        run_generate(str(path), "a1", tokens=3, chat=True, temperature=0, seed=0, quantize="int4")


@pytest.mark.long
def test_loading_takes_little_more_memory_than_the_file(tmp_path, llama):
    _, tensors = llama
    small = write(tmp_path / "small.gguf", "llama", tensors)
    tensors["token_embd.weight"] = np.ones((3_000_000, 68), np.uint8), Type.Q8_0
    large = write(tmp_path / "large.gguf", "llama", tensors)
    script = """
import re, sys
from tilewright.torch import load_gguf
for path in sys.argv[1:]:
    model = load_gguf(path)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script, small, large]).split())
    assert 0.9 < (after - before) * 1024 / large.stat().st_size < 1.15
