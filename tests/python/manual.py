"""The manual's blocks of code, what they need before they run, and checks of the kernels that they define.

A checkpoint is tiny and random. It is written under the working directory, at the path or the name on the Hub
that the page gives, where `from_pretrained` looks first.
"""

import re
import textwrap
from pathlib import Path

import numpy as np

import tilewright as tw

SMOL, LING = "HuggingFaceTB/SmolLM2-135M-Instruct", "inclusionAI/Ling-3.0-tiny"
CHAT = "{% for message in messages %}{{ message.content }}{% endfor %}"

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in sorted(ROOT.glob("docs/**/*.md"))}
PAGES["README.md"] = (ROOT / "README.md").read_text()
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def blocks(text, *languages):
    """Each block in those languages, with the number of lines before it."""
    for match in FENCE.finditer(text):
        if match[2] in languages:
            yield text.count("\n", 0, match.start(3)), textwrap.dedent(match[3])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def llama():
    import transformers

    sizes = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=2, eos_token_id=None, **sizes)
    transformers.set_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def smol(name=SMOL):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    llama().save_pretrained(name)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(40)}, unk_token="w1"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=CHAT).save_pretrained(name)


def ling_with_an_adapter():
    import peft
    import transformers

    import tilewright.torch  # noqa: F401
    from models import published

    Path(LING).mkdir(parents=True)
    published.write(Path(LING), published.CONFIGS["flash"])
    model = transformers.AutoModelForCausalLM.from_pretrained(LING)
    peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["o_proj"])).save_pretrained("my-adapter")


def quantised_checkpoint():
    from tilewright.torch import accelerate

    accelerate(llama(), quantize="int8").save_pretrained("path/to/checkpoint")


def gguf_file():
    from integrations.transformers.gguf_files import converted, random_model, write

    tokens = ["</s>", *"Ġacehimnoptu", "O", "on"]
    vocabulary = {"ggml.model": "gpt2", "ggml.pre": "smollm", "ggml.merges": ["o n"], "ggml.eos_token_id": 0}
    vocabulary["ggml.tokens"] = tokens + [f"w{i}" for i in range(len(tokens), 96)]
    vocabulary["ggml.token_type"] = [3] + [1] * 95
    vocabulary["chat_template"] = CHAT
    tensors = converted("llama", random_model("llama"), lambda _: "Q4_0")
    write(Path("model-Q4_K_M.gguf"), "llama", tensors, vocabulary=vocabulary)


# A page, some text that is in a block, and what to call before that block. It may return names for the block.
BEFORE = [
    ("docs/getting-started.md", SMOL, smol),
    ("docs/gguf.md", "load_gguf", gguf_file),
    ("docs/models.md", SMOL, smol),
    ("docs/models.md", "my-adapter", ling_with_an_adapter),
    ("docs/quantised-models.md", "path/to/checkpoint", quantised_checkpoint),
    ("docs/quantised-models.md", SMOL, smol),
]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def check_the_readme(page):
    q, k, w = normal(2, 3, 4), normal(5, 4), normal(2, 3)
    score = (np.maximum(q.astype(float) @ k.T, 0) * w[:, :, None]).sum(axis=1)
    np.testing.assert_array_equal(page.indexer(q, k, w)[:, :5], np.argsort(-score, kind="stable"))


def check_the_language(page):
    """The page only defines these, since the agent is shown them as examples of a kernel's file."""
    x, weight = normal(5, 4), normal(4)
    exact = x.astype(float)
    assert_close(page.rms_norm(x, weight), exact / np.sqrt((exact**2).mean(-1, keepdims=True)) * weight)

    centred = [part - part.mean(axis=0) for part in np.split(exact, [2])]
    assert_close(page.centre(x, np.array([0, 2, 2, 5])), np.concatenate(centred))

    z, v = normal(3, 5), x.astype(tw.bfloat16)
    p = np.exp(z.astype(float))
    np.testing.assert_allclose(page.attend(z, v), p / p.sum(-1, keepdims=True) @ v.astype(float), atol=0.02)

    assert_close(page.with_history(x), np.pad(exact, ((2, 0), (0, 0)), "edge"))
    p = np.tril(np.exp(normal(4, 4).astype(float)))
    assert_close(page.causal_softmax(normal(4, 4)), p / p.sum(-1, keepdims=True))

    images, filters = normal(1, 2, 4, 4), normal(3, 2, 3, 3)
    padded = np.pad(images.astype(float), ((0, 0), (0, 0), (1, 1), (1, 1)))
    y = np.einsum(
        "nchwpq,ocpq->nohw", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), filters
    )
    assert_close(page.block(images, filters), np.maximum(y, 0).reshape(1, 3, 2, 2, 2, 2).max(axis=(3, 5)))

    assert_close(page.smooth(np.full(3, 0.5, np.float32), np.ones(3, np.float32)), [1, 1.5, 1.75])

    dropped = page.dropout(x, 7, p=0.5)
    assert 0 < np.count_nonzero(dropped) < x.size
    assert_close(dropped, np.where(dropped == 0, 0, 2 * exact))


def check_the_agents_reference(page):
    gate, up = page.example_inputs(tokens=2)
    assert_close(page.swiglu(gate, up), gate.double() / (1 + (-gate.double()).exp()) * up)


AFTER = {
    "README.md": check_the_readme,
    "docs/agent.md": check_the_agents_reference,
    "docs/language.md": check_the_language,
}
