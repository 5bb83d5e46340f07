"""Greedy search and sampling for accelerated models, with less Python for each token than transformers has.

`generate` looks its loop up on the class, and its `custom_generate` drops the streamer and the tokenizer. So
we wrap `GenerationMixin._sample`. Other models, and calls that we do not know, go straight through.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import DynamicCache, GenerationMixin
from transformers.generation import (
    EosTokenCriteria,
    GenerateDecoderOnlyOutput,
    MaxLengthCriteria,
    StoppingCriteriaList,
)

from tilewright.integrations.transformers._changes import is_native
from tilewright.integrations.transformers.decoding import Decoding
from tilewright.integrations.transformers.inference import untraced
from tilewright.integrations.transformers.padded import PaddedCall
from tilewright.integrations.transformers.releases import CACHE
from tilewright.integrations.transformers.stand_in import StandIn
from tilewright.torch.aten.tensors import Unsupported

# What we know transformers' loop to take, and to read from its config. A release with more keeps its own.
_PARAMETERS = ["logits_processor", "stopping_criteria", "generation_config", "synced_gpus", "streamer"]
_SETTINGS = {
    *("do_sample", "_pad_token_tensor", "is_assistant", "compile_config", "return_dict_in_generate"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "max_length"),
}
# What it calls for each token, and we do not.
_SKIPPED = (
    "prepare_inputs_for_generation",
    "_update_model_kwargs_for_generation",
    "_has_unfinished_sequences",
)


@functools.cache
def install() -> None:
    theirs = GenerationMixin._sample
    if not is_native(theirs) or list(inspect.signature(theirs).parameters)[2:-1] != _PARAMETERS:
        return
    unknown = set(inspect.unwrap(theirs).__code__.co_names) - _SETTINGS

    @functools.wraps(theirs)
    def sample(model: Any, /, *args: Any, **arguments: Any) -> Any:
        is_ours = isinstance(vars(model).get("forward"), StandIn) and len(args) == 1
        if (
            is_ours
            and _is_plain(model, arguments)
            and unknown.isdisjoint(vars(arguments["generation_config"]))
        ):
            return _sample(model, *args, **arguments)
        return theirs(model, *args, **arguments)

    GenerationMixin._sample = sample  # type: ignore[method-assign,assignment]


def _is_plain(model: Any, arguments: dict[str, Any]) -> bool:
    config = arguments.get("generation_config")
    if config is None or config.is_assistant or config.output_attentions or config.output_hidden_states:
        return False
    pad = config._pad_token_tensor
    return (
        (not _pads(arguments["stopping_criteria"]) if pad is None else pad.numel() == 1)
        and type(arguments.get(CACHE)) is DynamicCache
        and bool(arguments.get("use_cache"))
        and not arguments.get("synced_gpus")
        and not model.config.is_encoder_decoder
        and _is_called_plainly(model)
    )


def _is_called_plainly(model: Any) -> bool:
    """Whether nothing but transformers' usual code comes between its loop and the model's forward."""
    owners = {"__call__": nn.Module} | dict.fromkeys(_SKIPPED, GenerationMixin)
    return not (model._forward_hooks or model._forward_pre_hooks) and all(
        name not in vars(model)
        and (method := getattr(type(model), name)) is getattr(owner, name)
        and is_native(method)
        for name, owner in owners.items()
    )


def _pads(criteria: Any) -> bool:
    return any(hasattr(each, "eos_token_id") for each in criteria)


def _runs_users_code(helper: object) -> bool:
    """Whether a processor, a criterion or a streamer might change the model."""

    def is_known(x: object) -> bool:
        return type(x).__module__.startswith(("transformers.", "tilewright."))

    held = getattr(helper, "__dict__", {}).values()
    return not is_known(helper) or any(callable(x) and not is_known(x) for x in held)


@untraced
def _sample(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **arguments: Any,
) -> Any:
    config, processors, criteria = generation_config, logits_processor, stopping_criteria
    helpers = [processors, *processors, criteria, *criteria, *([] if streamer is None else [streamer])]
    is_watched = any(map(_runs_users_code, helpers))
    may_stop = (lambda *_: True) if is_watched else _stop_filter(criteria)
    pad = int(config._pad_token_tensor) if _pads(criteria) else None
    is_reported = config.return_dict_in_generate
    all_scores: Any = () if is_reported and config.output_scores else None
    all_logits: Any = () if is_reported and config.output_logits else None
    is_bare = not (processors or is_watched or config.do_sample) and all_scores is all_logits is None
    unfinished = np.ones(len(input_ids), np.int64)
    running = len(input_ids)

    text = _Text(model, input_ids, arguments, is_watched)
    logits = text.prefill(config)
    while True:
        if is_bare:
            tokens = _greatest(logits.float())
        else:
            logits = logits.view(len(unfinished), -1).float()
            scores = processors(text.ids(), logits)
            if all_scores is not None:
                all_scores += (scores,)
            if all_logits is not None:
                all_logits += (logits,)
            tokens = _drawn(scores) if config.do_sample else _greatest(scores)
        if pad is not None and running < len(tokens):
            tokens = np.where(unfinished, tokens, pad)
        text.append(tokens)
        if may_stop(text.length, tokens if running == len(tokens) else tokens[unfinished != 0]):
            unfinished = unfinished & ~criteria(text.ids(), all_scores).numpy()
            running = int(np.count_nonzero(unfinished))
        if streamer is not None:
            streamer.put(torch.from_numpy(tokens.copy()))
        if not running:
            break
        logits = text.decode()
    if streamer is not None:
        streamer.end()
    if not is_reported:
        return text.ids()
    fields = {"sequences": text.ids(), "scores": all_scores, "logits": all_logits, CACHE: arguments[CACHE]}
    return GenerateDecoderOnlyOutput(**fields)


def _drawn(scores: Tensor) -> NDArray[np.int64]:
    return torch.multinomial(nn.functional.softmax(scores, dim=-1), num_samples=1).numpy()[:, 0]


def _greatest(scores: Tensor) -> NDArray[np.int64]:
    """NumPy's argmax is many times quicker than PyTorch's, and treats ties and NaN as that does."""
    is_usual = scores.dtype is torch.float32 and not scores.requires_grad
    best: NDArray[np.int64] = scores.numpy().argmax(-1) if is_usual else scores.argmax(-1).numpy()
    return best.ravel()


def _stop_filter(criteria: Any) -> Callable[[int, NDArray[np.int64]], bool]:
    """From the length and the unfinished rows' new tokens: false if the criteria are sure to do nothing."""
    kinds = {MaxLengthCriteria, EosTokenCriteria}
    is_usual = type(criteria) is StoppingCriteriaList and kinds.issuperset(map(type, criteria))
    if not is_usual or not all(is_native(kind.__call__) for kind in (StoppingCriteriaList, *kinds)):
        return lambda *_: True
    longest, ends = math.inf, set[int]()
    for each in criteria:
        if isinstance(each, EosTokenCriteria):
            ends.update(each.eos_token_id.flatten().tolist())
        else:  # which warns past the model's positions
            longest = min(longest, each.max_length - 1, each.max_position_embeddings or math.inf)
    return lambda length, tokens: length > longest or not ends.isdisjoint(tokens.tolist())


class _Text:
    """The tokens so far, and the logits after them.

    transformers' own tensors of ids, masks and positions are brought up to date only when they are read: by a
    processor, by the call that starts a `Decoding`, or by a step that none can serve.
    """

    def __init__(self, model: Any, ids: Tensor, arguments: dict[str, Any], is_watched: bool) -> None:
        self._model, self._ids, self._arguments, self._is_watched = model, ids, arguments, is_watched
        self.length = ids.shape[1]
        self._new: list[NDArray[np.int64]] = []  # columns that `_ids` lacks
        self._behind = 0  # how many the arguments lack
        self._decoding: Decoding | None = None
        self._holds: Callable[[], bool] = lambda: False
        self._is_refused = False

    def ids(self) -> Tensor:
        if self._new:
            self._ids = torch.cat([self._ids, torch.from_numpy(np.stack(self._new, axis=1))], dim=1)
            self._new = []
        return self._ids

    def append(self, tokens: NDArray[np.int64]) -> None:
        self._new.append(tokens)
        self.length += 1

    def prefill(self, config: Any) -> Tensor:
        return self._logits_in(
            self._model._prefill(self._ids, config, self._arguments, is_first_iteration=True)
        )

    def decode(self) -> Tensor:
        """Logits of [batch, vocabulary] or [batch, 1, vocabulary], in memory of their own."""
        decoding = self._decoding
        if not (decoding and decoding.goes_on() and (not self._is_watched or self._is_unchanged())):
            inputs = self._inputs()
            if not (decoding := self._start(inputs)):
                return self._logits_in(self._model(**inputs, return_dict=True))
        self._behind += 1
        return decoding.step(self._new[-1] if self._new else self._ids.numpy()[:, -1])

    def _is_unchanged(self) -> bool:
        return _is_called_plainly(self._model) and self._holds()

    def _inputs(self) -> dict[str, Any]:
        for _ in range(self._behind):
            self._update({})
        self._behind = 0
        inputs: dict[str, Any] = self._model.prepare_inputs_for_generation(
            self.ids(), next_sequence_length=1, **self._arguments
        )
        return inputs

    def _start(self, inputs: dict[str, Any]) -> Decoding | None:
        self._decoding, forward = None, vars(self._model).get("forward")
        if not self._is_refused and isinstance(forward, StandIn) and _is_called_plainly(self._model):
            try:
                if isinstance(call := forward.prepare((), inputs), PaddedCall):
                    self._decoding, self._holds = call.decoding(), call.holds
            except Unsupported:
                self._is_refused = True
        return self._decoding

    def _logits_in(self, outputs: Any) -> Tensor:
        self._update(outputs)
        logits: Tensor = outputs.logits[:, -1].to(copy=True, dtype=torch.float32)
        return logits

    def _update(self, outputs: Any) -> None:
        update = self._model._update_model_kwargs_for_generation
        self._arguments.update(update(outputs, self._arguments, is_encoder_decoder=False))
