"""Any of transformers' models, traced from its own code.

forward.py    takes the place of the model's forward, and picks one of the next three for each call
decoder.py    a causal model's step on packed tokens, over a paged cache
encoder.py    a call with no cache, on padded tokens
eager.py      the model's own code, with our linear layers
steps.py      finds the step for a call, in memory, in the cache or by a trace
twin.py       a copy of the model to trace
cache.py      the cache that the twin gets
plug_ins.py   our functions for transformers' interfaces
mixers/       replacements for the code that has no such interface: recurrent layers and compressed attention
rebinding.py  puts those into the twin
mixing.py     what they call the language with
positions.py  finds which positions a model uses when it is given none
rope.py       fixes the frequencies of RoPE that changes with the length
kept.py       the kinds of pool that a step keeps its past in
pages.py      moves that past between transformers' cache and ours
"""

from functools import partial
from typing import Any

from tilewright.integrations.transformers.inference import generation_positions
from tilewright.integrations.transformers.traced.decoder import is_decoder
from tilewright.integrations.transformers.traced.eager import replace_linear_layers
from tilewright.integrations.transformers.traced.forward import Forward


def use_traces(model: Any) -> None:
    parts = [model, model.get_encoder()] if model.config.is_encoder_decoder else [model]
    for part in parts:
        if not isinstance(vars(part).get("forward"), Forward | None):
            raise ValueError(
                f"{type(part).__name__} has a forward of its own, which Tilewright cannot run: "
                "use a forward hook, or replace the forward after accelerate"
            )
    replace_linear_layers(model)
    for part in parts:
        part.forward = vars(part).get("forward") or Forward(part, is_part=part is not model)
    if is_decoder(model) and model.can_generate():
        model._prepare_position_ids_for_generation = partial(generation_positions, model)
