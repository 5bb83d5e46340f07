"""Models that are traced from their own code, against copies that are not."""

import copy
import gc
import pickle
import re
import weakref
from pathlib import Path

import peft
import pytest
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM, DynamicCache
from transformers.models.llama import modeling_llama

from integrations.transformers import zoo
from integrations.transformers.zoo import assert_same_logits, logits_of, prompts, small_model
from tilewright.integrations.transformers import paged_cache
from tilewright.integrations.transformers.inference import generation_positions
from tilewright.models.traced.tracing import Tracing
from tilewright.torch import accelerate, coverage

IDS = prompts()["input_ids"][:1]


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    """The C++ compiler would take most of the time."""
    if "compiled" not in request.node.name:
        monkeypatch.setenv("TILEWRIGHT_CHECK", "1")


def pair(model_type="llama", **changes):
    stock = small_model(model_type, **changes)
    return accelerate(copy.deepcopy(stock)), stock


def same(found, expected):
    assert_same_logits([found], [expected])


def reasons(model, **arguments):
    return coverage(model, **arguments or {"input_ids": IDS}).reasons


@pytest.mark.parametrize("model_type", ["gemma2", "gemma3n_text", "gpt_oss", "opt", "phi3", "qwen3_moe"])
def test_these_models_are_one_kernel(model_type):
    assert zoo.check(model_type) == zoo.Result("whole")


@pytest.mark.parametrize("model_type", ["llama", "gpt_oss"])
def test_only_the_kept_tokens_go_past_the_last_attention(model_type, monkeypatch, tmp_path):
    graphs, program = [], Tracing.program
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Tracing, "program", lambda *args: graphs.append(args[1].graph) or program(*args))
    ours, stock = pair(model_type)
    kept = torch.tensor([2, 0, 2])
    same(ours(IDS, logits_to_keep=kept).logits, stock(IDS).logits[:, kept])
    names = [str(node.target) for node in graphs[-1].nodes]
    products = [at for at, name in enumerate(names) if re.search(r"mm\.|linear", name)]
    last_attention = max(at for at, name in enumerate(names) if "traced.attention" in name)
    chosen = names.index("aten.index_select.default", last_attention)
    assert not [at for at in products if last_attention < at < chosen] and products[-3] > chosen


@pytest.mark.parametrize(
    ("model_type", "reason"), [("gpt_neo", "depends on its weights"), ("minimax", "cache of its own")]
)
def test_others_run_with_our_linear_layers(model_type, reason):
    result = zoo.check(model_type)
    assert result.outcome == "in part" and reason in result.reason


@pytest.mark.long
def test_no_model_of_transformers_is_wrong_and_most_are_one_kernel():
    outcomes = [result.outcome for result in map(zoo.check, zoo.MODEL_TYPES)]
    assert "refused" not in outcomes
    assert outcomes.count("whole") + outcomes.count("in part") >= 0.9 * len(outcomes)
    assert outcomes.count("whole") >= 0.7 * len(outcomes)


def test_compiled_once_for_every_batch_and_length(monkeypatch):
    ours, stock = pair("granitemoe")
    assert_same_logits(logits_of(ours), logits_of(stock))
    monkeypatch.setattr(Tracing, "graph", None)
    monkeypatch.setenv("CXX", "false")
    for lengths in (1,), (60, 1, 33), (2, 2):
        batch = prompts(lengths)
        real = batch["attention_mask"].bool()
        same(ours(**batch).logits[real], stock(**batch).logits[real])
    counted = coverage(ours, IDS)
    assert counted.share == 1 and counted.compiled > 50


def test_a_second_model_with_the_same_code_is_not_traced(monkeypatch):
    pair()[0](IDS)
    ours, stock = pair()
    for model in (ours, stock):
        model.lm_head.weight *= 2
    monkeypatch.setattr(Tracing, "graph", None)
    same(ours(IDS).logits, stock(IDS).logits)
    assert not reasons(ours)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3, "num_return_sequences": 2},
        {"do_sample": True, "num_return_sequences": 2},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 4},
    ],
    ids=", ".join,
)
def test_generation_modes(options):
    results = []
    for model in pair("mistral"):
        torch.manual_seed(0)
        results.append(model.generate(**prompts(), max_new_tokens=5, **options).tolist())
    assert results[0] == results[1]


def test_assisted_generation_crops_the_cache():
    (ours, stock), (assistant, _) = pair(), pair(num_hidden_layers=1)
    expected = stock.generate(IDS, max_new_tokens=8)
    assert torch.equal(ours.generate(IDS, max_new_tokens=8, assistant_model=assistant), expected)


def test_right_padding_generates_as_each_prompt_does_alone():
    ours, stock = pair()
    batch = {name: x.flip(1) for name, x in prompts().items()}
    alone = stock.generate(batch["input_ids"][1:, :6], max_new_tokens=4)
    assert torch.equal(ours.generate(**batch, max_new_tokens=4)[1, -4:], alone[0, -4:])


@pytest.mark.parametrize("keep", [0, 2, torch.tensor([7, 3])])
def test_a_long_prompt_goes_in_pieces(monkeypatch, keep):
    ours, stock = pair()
    monkeypatch.setattr(paged_cache, "TOKENS_AT_ONCE", 4)
    found, expected = (model(**prompts((9, 9)), logits_to_keep=keep).logits for model in (ours, stock))
    same(found, expected)


def test_a_cache_passes_between_our_pages_and_transformers_layers():
    ours, stock = pair("gemma2")
    batch, cache, logits = prompts((14, 11)), DynamicCache(config=stock.config), []
    for model, start, stop, options in (
        (stock, 0, 8, {}),
        (ours, 8, 10, {}),
        (ours, 10, 12, {"output_hidden_states": True}),
        (ours, 12, 14, {}),
    ):
        ids, mask = batch["input_ids"][:, start:stop], batch["attention_mask"][:, :stop]
        logits.append(model(ids, attention_mask=mask, cache=cache, **options).logits)
        assert (len(cache.layers) == 1) == (model is ours and not options)
    same(torch.cat(logits[1:], dim=1), stock(**batch).logits[:, 8:])


def test_other_arguments():
    ours, stock = pair()
    embeds, jumping = torch.randn(2, 3, 48), torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]])
    for arguments in (
        {"inputs_embeds": embeds},
        {"input_ids": IDS, "position_ids": 3 * jumping},
        {"input_ids": IDS, "position_ids": jumping, "use_cache": False},
        {"input_ids": IDS, "labels": IDS},
        {"input_ids": IDS, "is_causal": False},
        {"input_ids": IDS, "attention_mask": torch.rand(1, 1, 9, 9) < 0.7},
    ):
        same(ours(**arguments).logits, stock(**arguments).logits)
    logits, cache = ours(IDS, return_dict=False)
    assert logits.shape == (1, 9, zoo.VOCABULARY) and cache.get_seq_length() == 9
    assert ours(IDS, use_cache=False).cache is None
    with pytest.raises(IndexError):
        ours(IDS + zoo.VOCABULARY)
    with torch.enable_grad(), pytest.raises(RuntimeError, match="inference only"):
        ours(IDS).logits.sum().backward()


class Doubled(modeling_llama.LlamaMLP):
    def forward(self, x):
        return 2 * super().forward(x)


def in_mlp(name, value):
    return lambda model: setattr(model.model.layers[1].mlp, name, value)


CHANGES = {
    "a write": lambda model: model.model.norm.weight.data.mul_(2),
    "a weight": lambda model: setattr(model.model.norm, "weight", torch.nn.Parameter(torch.arange(48.0))),
    "a state": lambda model: model.load_state_dict({k: v.flip(0) for k, v in model.state_dict().items()}),
    "an attribute": lambda model: setattr(model.model.layers[0].self_attn, "scaling", 3.0),
    "the config": lambda model: setattr(model.config, "num_hidden_layers", 1),
    "a module": in_mlp("act_fn", torch.nn.Tanh()),
    "the type": lambda model: model.double(),
    "a hook": lambda model: model.model.layers[0].register_forward_hook(lambda _, __, out: 2 * out),
    "a forward": in_mlp("forward", lambda x: -x),
    "a class": in_mlp("__class__", Doubled),
}
CHANGES["causality"] = lambda model: setattr(model.model.layers[0].self_attn, "is_causal", False)
LEFT_TO_PYTORCH = {
    "causality": "not causal",
    "a hook": "model.model.layers.0 has a hook",
    "a forward": "<lambda>",
    "a class": "Doubled",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_a_call_takes_effect(change):
    ours, stock = pair()
    before = ours(IDS).logits
    for model in (ours, stock):
        CHANGES[change](model)
    same(ours(IDS).logits, stock(IDS).logits)
    assert not torch.equal(ours(IDS).logits.double(), before.double())
    assert [LEFT_TO_PYTORCH[change] in each for each in reasons(ours)] == [True] * (change in LEFT_TO_PYTORCH)


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (modeling_llama, "rotate_half", lambda x: x),
        (modeling_llama.LlamaMLP, "forward", lambda _, x: x),
        (torch.nn.functional, "silu", torch.tanh),
        (torch.nn.functional, "scaled_dot_product_attention", lambda q, *_, **__: q),
        (torch.nn.Linear, "forward", lambda self, x: 2 * x @ self.weight.T),
        (modeling_llama.LlamaRMSNorm, "forward", torch.nn.Identity.forward),
    ],
)
def test_a_patch_takes_effect_until_it_is_undone(monkeypatch, owner, name, patch):
    ours, stock = pair()
    before = ours(IDS).logits
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, patch)
        same(ours(IDS).logits, stock(IDS).logits)
    assert torch.equal(ours(IDS).logits, before) and not reasons(ours)


def test_an_adapter_is_traced_and_can_be_switched_off():
    def adapted(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
        return peft.get_peft_model(model, config).eval()

    ours, stock = map(adapted, pair())
    same(ours(IDS).logits, stock(IDS).logits)
    assert not reasons(ours)
    with ours.disable_adapter():
        same(ours(IDS).logits, small_model("llama")(IDS).logits)


SETTINGS = {"gain": 2.0}


class Scaled(torch.nn.Module):
    def forward(self, x):
        return x * SETTINGS["gain"]


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Centred(torch.nn.Module):
    def forward(self, x):
        return x - x.mean(dim=0)


class Mine(transformers.LlamaForCausalLM):
    """A new architecture, whose file is modelling code."""


def mine(norm):
    model = small_model("llama")
    model.__class__, model.model.norm = Mine, norm
    return accelerate(copy.deepcopy(model)), model


def test_a_users_own_architecture_is_traced_and_follows_its_globals(monkeypatch):
    ours, stock = mine(Scaled())
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(SETTINGS, "gain", 3.0),
        lambda: monkeypatch.setitem(globals(), "SETTINGS", {"gain": -1.0}),
    ):
        change()
        same(ours(IDS).logits, stock(IDS).logits)
        assert not reasons(ours)


@pytest.mark.parametrize(("norm", "reason"), [(Counting, "keeps state"), (Centred, "mixes the rows")])
def test_code_that_a_step_cannot_stand_for_stays_with_pytorch(norm, reason):
    ours, stock = mine(norm())
    for _ in range(2):
        same(ours(**prompts((4, 4))).logits, stock(**prompts((4, 4))).logits)
    assert reason in reasons(ours)[0]


def test_it_is_copied_pickled_saved_and_freed(tmp_path):
    ours, stock = pair()
    expected = ours(IDS).logits
    assert ours.state_dict().keys() == stock.state_dict().keys()
    ours.save_pretrained(tmp_path)
    same(AutoModelForCausalLM.from_pretrained(tmp_path)(IDS).logits, expected)
    for other in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        other.lm_head.weight *= 2
        assert torch.equal(other(IDS).logits, 2 * expected) and not reasons(other)
    assert torch.equal(accelerate(ours)(IDS).logits, expected)
    weight = weakref.ref(ours.lm_head.weight)
    del ours
    gc.collect()
    assert weight() is None


def test_weights_leave_their_file_unless_something_else_has_them(tmp_path):
    def is_mapped():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    stock = small_model("llama", tie_word_embeddings=True)
    stock.save_pretrained(tmp_path)
    ours = accelerate(AutoModelForCausalLM.from_pretrained(tmp_path))
    assert not is_mapped() and all(weight.data_ptr() % 64 == 0 for weight in ours.parameters())
    same(ours(IDS).logits, stock(IDS).logits)

    viewed = AutoModelForCausalLM.from_pretrained(tmp_path)
    view = viewed.state_dict()["model.norm.weight"]
    accelerate(viewed)
    view *= 2
    same(viewed(IDS).logits, 2 * stock(IDS).logits)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "llama"])
def test_a_base_model_is_one_kernel(model_type):
    kind = transformers.CONFIG_MAPPING[model_type]
    sizes = {"dim": 48, "hidden_dim": 40} if model_type == "distilbert" else {}
    settings = {name: x for name, x in zoo.small_settings(kind).items() if name != "is_decoder"}
    stock = zoo.randomised(AutoModel.from_config(kind(**settings | sizes)))
    ours = accelerate(copy.deepcopy(stock))
    for lengths in (9, 6, 2), (5,), (64 if model_type != "roberta" else 60,):
        batch = {name: x.flip(1) for name, x in prompts(lengths).items()}
        real = batch["attention_mask"].bool()
        same(ours(**batch).last_hidden_state[real], stock(**batch).last_hidden_state[real])
        assert not reasons(ours, **batch)


def small_bert():
    config = transformers.BertConfig(**zoo.small_settings(transformers.BertConfig) | {"is_decoder": False})
    stock = zoo.randomised(AutoModel.from_config(config))
    return accelerate(copy.deepcopy(stock)), stock


def test_a_call_that_is_too_long_spoils_no_other():
    ours, _ = small_bert()
    with pytest.raises((RuntimeError, IndexError)):
        ours(torch.ones(1, 65, dtype=torch.int64))
    assert not reasons(ours)


def test_hidden_states_that_the_config_asks_for():
    ours, stock = small_bert()
    for model in (ours, stock):
        model(IDS, output_hidden_states=True)
        model.config.output_hidden_states = True
    assert_same_logits(ours(IDS).hidden_states, stock(IDS).hidden_states)


def test_positions_are_changed_only_at_padding():
    given = torch.tensor([[0, 5, 2, 0]])

    class Model:
        def _prepare_position_ids_for_generation(self, inputs, arguments):
            return inputs

    mask = {"attention_mask": torch.tensor([[1, 1, 1, 0]])}
    assert generation_positions(Model(), given, mask).tolist() == [[0, 5, 2, 5]]
    assert generation_positions(Model(), None, mask) is None
    assert generation_positions(Model(), given.expand(3, 1, 4), mask)[1].tolist() == [[0, 5, 2, 5]]
    with_images = given * torch.arange(3)[:, None, None]
    assert torch.equal(generation_positions(Model(), with_images, mask), with_images)


def test_other_tools_still_work_or_say_why_not():
    ours, stock = pair()
    with pytest.raises(AttributeError, match="has no keys"):
        list(ours(IDS).cache)
    assert type(ours.lm_head) is torch.nn.Linear
    exported = torch.export.export(ours, (IDS,), {"use_cache": False}).module()
    same(exported(IDS, use_cache=False).logits, stock(IDS).logits)


def test_an_encoder_and_a_decoder():
    config = transformers.T5Config(vocab_size=97, d_model=24, d_kv=6, d_ff=40, num_layers=2, num_heads=4)
    config.decoder_start_token_id = 0
    stock = transformers.T5ForConditionalGeneration(config).eval()
    ours = accelerate(copy.deepcopy(stock))
    options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    assert_same_logits(*(model.generate(**prompts(), **options).logits for model in (ours, stock)))
    assert 0 < coverage(ours, **prompts(), decoder_input_ids=IDS.expand(2, -1)).share < 1
