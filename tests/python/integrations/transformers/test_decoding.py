"""Our loop for greedy search and sampling, against transformers' own on the same accelerated model."""

import copy
import inspect

import pytest
import torch
from transformers import DynamicCache, GenerationMixin, LlamaForCausalLM
from transformers.generation import BaseStreamer

from integrations.transformers.zoo import assert_same_logits, prompts, small_model
from tilewright.integrations.transformers import generation
from tilewright.integrations.transformers.decoding import Decoding
from tilewright.integrations.transformers.releases import CACHE
from tilewright.integrations.transformers.state import State
from tilewright.models import sequences
from tilewright.torch import accelerate

pytestmark = pytest.mark.usefixtures("interpreted")

NEW = 6
REPORT = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


@pytest.fixture(scope="module")
def stock():
    return small_model("llama", num_hidden_layers=1, max_position_embeddings=128)


@pytest.fixture(scope="module")
def shared(stock):
    return accelerate(copy.deepcopy(stock))


@pytest.fixture
def model(stock):
    return accelerate(copy.deepcopy(stock))


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or function(*args, **kwargs))
    return calls


@pytest.fixture
def steps(monkeypatch):
    return count_calls(monkeypatch, Decoding, "step")


def generate(model, **options):
    """The output, and the state in which it leaves the random generator."""
    torch.manual_seed(0)
    inputs = {} if options.keys() & {"input_ids", "inputs_embeds"} else prompts()
    return model.generate(**inputs | {"max_new_tokens": NEW} | options), torch.get_rng_state()


def generate_as_transformers(model, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GenerationMixin, "_sample", inspect.unwrap(GenerationMixin._sample))
        return generate(model, **options)


def assert_same(found, expected):
    (found, state), (expected, expected_state) = found, expected
    assert type(found) is type(expected) and torch.equal(state, expected_state)
    if not isinstance(found, torch.Tensor):
        assert list(found) == list(expected)
        caches = [output[CACHE].layers[0] for output in (found, expected)]
        assert type(caches[0]) is type(caches[1])
        assert found[CACHE].get_seq_length() == expected[CACHE].get_seq_length()
        if hasattr(caches[0], "real"):
            assert torch.equal(caches[0].real, caches[1].real)
        found, expected = ({k: x for k, x in output.items() if k != CACHE} for output in (found, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        REPORT,
        {"do_sample": True, "top_p": 0.9, "temperature": 0.7, "num_return_sequences": 2, **REPORT},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "max_time": 1e6},
        {"prefill_chunk_size": 4},
        {"input_ids": torch.tensor([[5]], dtype=torch.int32)},
        {"inputs_embeds": torch.linspace(-1, 1, 2 * 3 * 48).view(2, 3, 48), **REPORT},
    ],
    ids=lambda options: ", ".join(options),
)
def test_it_gives_what_transformers_loop_does(shared, steps, options):
    expected = generate_as_transformers(shared, **options)
    assert not steps
    assert_same(generate(shared, **options), expected)
    assert len(steps) == NEW - 1


def test_rows_cross_into_new_pages_at_different_steps(shared, stock, steps):
    batch = prompts((sequences.PAGE - 1, sequences.PAGE - 3))
    (found, _), (expected, _) = (generate(each, **batch, **REPORT) for each in (shared, stock))
    assert torch.equal(found.sequences, expected.sequences) and len(steps) == NEW - 1
    assert_same_logits(found.logits, expected.logits)


def test_our_own_families(either, steps, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_CHECK")  # other tests have compiled these
    options = prompts((sequences.PAGE - 2, 5)) | REPORT
    assert_same(generate(either.ours, **options), generate_as_transformers(either.ours, **options))
    assert len(steps) == NEW - 1


class Recorder(BaseStreamer):
    def __init__(self):
        self.seen = []

    def put(self, value):
        self.seen.append(value)

    def end(self):
        self.seen.append(torch.empty(0))


@pytest.mark.parametrize("pad", [0, None])
def test_finished_rows_are_padded_until_all_have_finished(shared, pad):
    new = generate(shared, repetition_penalty=9.0)[0][:, -NEW:]
    ends = [int(row[1 + 2 * (number > 0)]) for number, row in enumerate(new)]
    options = {"eos_token_id": ends, "pad_token_id": pad, "repetition_penalty": 9.0, **REPORT}
    expected = generate_as_transformers(shared, **options, streamer=(theirs := Recorder()))
    assert 1 < len(expected[0].scores) < NEW
    assert_same(generate(shared, **options), expected)
    assert_same(generate(shared, **options, streamer=(ours := Recorder())), expected)
    torch.testing.assert_close(ours.seen, theirs.seen)


def test_a_criterion_of_the_users_sees_the_ids_and_the_scores(shared):
    def run(generate):
        seen = []

        def criterion(ids, scores):
            seen.append((ids, scores))
            return torch.arange(len(ids)) < len(seen) - 1

        return generate(shared, stopping_criteria=[criterion], **REPORT), seen

    (found, ours), (expected, theirs) = run(generate), run(generate_as_transformers)
    assert_same(found, expected)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_generation_goes_on_from_the_cache_that_it_returned(shared):
    ids, cache = prompts()["input_ids"][:1], DynamicCache()
    whole, _ = generate_as_transformers(shared, input_ids=ids, **REPORT)
    half, _ = generate(shared, input_ids=ids, max_new_tokens=3, **{CACHE: cache})
    rest, _ = generate(shared, input_ids=half, max_new_tokens=NEW - 3, **{CACHE: cache}, **REPORT)
    assert torch.equal(rest.sequences, whole.sequences)
    assert_same_logits(rest.logits, whole.logits[3:])


def test_the_model_is_checked_for_each_token_only_if_the_users_code_runs(shared, monkeypatch):
    def checks(**options):
        calls.clear()
        generate(shared, **options)
        return len(calls)

    generate(shared, max_new_tokens=1)
    calls = count_calls(monkeypatch, State, "holds")
    assert checks() == checks(do_sample=True, top_k=3) == 2
    assert checks(logits_processor=[lambda ids, scores: scores]) == NEW
    assert checks(prefix_allowed_tokens_fn=lambda row, ids: [3, 4]) == NEW


def hook_a_layer(model, cache):
    model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: output * 9)


def hook_the_model(model, cache):
    model.register_forward_hook(lambda module, args, output: output.logits.neg_() is None or output)


def write_a_weight(model, cache):
    model.model.norm.weight.neg_()


def share_a_page(model, cache):
    cache.reorder_cache(torch.tensor([1, 1]))


@pytest.mark.parametrize("change", [hook_a_layer, hook_the_model, write_a_weight, share_a_page])
def test_a_change_between_steps_takes_effect(stock, steps, change):
    def run(generate, change):
        model, cache = accelerate(copy.deepcopy(stock)), DynamicCache()

        def processor(ids, scores):
            if ids.shape[1] == 6:
                change(model, cache)
            return scores

        ids = torch.arange(3, 11).view(2, 4)
        return generate(model, input_ids=ids, logits_processor=[processor], **{CACHE: cache}, **REPORT)

    found = run(generate, change)
    assert len(steps) >= 2
    assert_same(found, run(generate_as_transformers, change))
    assert not torch.equal(found[0].logits[-1], run(generate, lambda *_: None)[0].logits[-1])


@pytest.mark.parametrize("kind", ["longrope", "dynamic"])
def test_it_leaves_a_kernel_at_the_length_where_that_ends(kind, steps):
    factors = {"short_factor": [1.5] * 6, "long_factor": [4.0] * 6, "original_max_position_embeddings": 8}
    rope = {"rope_type": kind, "rope_theta": 1e4, "factor": 2.0} | (factors if kind == "longrope" else {})
    longest = 16 if kind == "longrope" else 8
    stock = small_model("llama", num_hidden_layers=1, rope_parameters=rope, max_position_embeddings=longest)
    models = accelerate(copy.deepcopy(stock)), stock
    (found, _), (expected, _) = (generate(each, **prompts((5,)), **REPORT) for each in models)
    assert_same_logits(found.logits, expected.logits)
    assert len(steps) == (NEW - 1 if kind == "longrope" else 3)


@pytest.mark.long
@pytest.mark.parametrize("model_type", ["bart", "bloom", "gpt2", "gpt_neo", "mistral", "opt", "roberta"])
def test_other_ways_to_count_positions(model_type):
    model = accelerate(small_model(model_type))
    options = REPORT | ({"token_type_ids": prompts()["input_ids"] % 2} if model_type == "gpt2" else {})
    assert_same(generate(model, **options), generate_as_transformers(model, **options))


def prepare_more(model, *args, **kwargs):
    return GenerationMixin.prepare_inputs_for_generation(model, *args, **kwargs)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, _: model.register_forward_pre_hook(lambda *_: None),
        lambda model, _: setattr(model, "prepare_inputs_for_generation", prepare_more.__get__(model)),
        lambda _, patch: patch.setattr(LlamaForCausalLM, "prepare_inputs_for_generation", prepare_more),
        lambda model, _: delattr(model, "forward"),
        lambda model, _: model.generation_config.update(use_cache=False),
        lambda model, _: model.generation_config.update(cache_implementation="static"),
        lambda model, _: model.generation_config.update(output_hidden_states=True),
        lambda model, _: model.generation_config.update(num_beams=2),
    ],
    ids=["hook", "instance", "class", "stock", "no cache", "static cache", "hidden states", "beams"],
)
def test_it_leaves_other_calls_to_transformers(model, stock, monkeypatch, change):
    calls = count_calls(monkeypatch, generation, "_sample")
    change(model, monkeypatch)
    found, _ = generate(model, max_new_tokens=2)
    expected, _ = generate(stock, max_new_tokens=2, num_beams=model.generation_config.num_beams or 1)
    assert not calls and torch.equal(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_and_nan_go_as_in_pytorch(shared, dtype):
    nan, inf = float("nan"), float("inf")
    rows = torch.tensor([[0, 2, 2, 1], [inf, -nan, nan, 0], [-inf] * 4, [-1, -0.0, 0.0, -1]])
    options = {"input_ids": torch.ones(4, 1, dtype=torch.long), "max_new_tokens": 1}
    found, _ = generate(shared, **options, logits_processor=[lambda ids, scores: rows.to(dtype)])
    assert torch.equal(found[:, -1], rows.argmax(-1))
