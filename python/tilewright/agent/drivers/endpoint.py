"""A model behind an OpenAI-compatible endpoint plays the roles. Each turn is a new conversation."""

import json
import re
from typing import Literal

from pydantic import ValidationError

from tilewright.agent import prompts, stages
from tilewright.agent.drivers.chat import Chat
from tilewright.agent.drivers.replies import Completion
from tilewright.agent.errors import problems
from tilewright.agent.orchestrator import Run
from tilewright.agent.state import Stage, State
from tilewright.language.tracing import printable

_CHARACTERS_PER_TOKEN = 3  # too few, to be safe
_LONGEST_NOTES = 2000
_SYSTEM = (
    "You are one role in a team that builds a fused operator with Tilewright, a tile compiler. "
    "An orchestrator checks your artefact by running it, and nothing else that you say has any effect."
)
_FENCED = re.compile(r"^ {0,3}```[ \t]*(\w*)[^`\n]*\n(.*?)^ {0,3}```[ \t]*$", re.MULTILINE | re.DOTALL)
_TAGS = {"json": ("json",), "python": ("python", "python3", "py")}


class Endpoint:
    def __init__(self, base_url: str, model: str, *, timeout: float, reply_tokens: int) -> None:
        self._chat, self._reply_tokens = Chat(base_url, model, timeout), reply_tokens

    def answer(self, run: Run) -> None:
        state = run.state
        system = "\n\n".join([_SYSTEM, *[prompts.guide()] * (state.stage in prompts.NEEDS_GUIDE)])
        user = f"{prompts.task(state)}\n\n## Your reply\n\n{_form(state)}"
        asked = len(system + user) // _CHARACTERS_PER_TOKEN
        room = min(self._reply_tokens, state.limits.max_tokens - state.tokens - asked)
        if room <= 0:
            run.fail(
                f"{state.tokens:,} of its {state.limits.max_tokens:,} tokens are spent, too many to ask again"
            )
        if (author := printable(self._chat.model)) not in state.authors:
            state.authors.append(author)

        body = self._chat.ask(run, system, user, room)
        try:
            completion = Completion.model_validate_json(body)
        except ValidationError as error:
            state.tokens += asked
            run.reject(f"the server's reply is not a chat completion:\n{problems(error)}")
            return
        message, ending = completion.choices[0].message, completion.choices[0].finish_reason.lower()
        state.tokens += (
            completion.tokens or asked + len(message.content + message.thoughts) // _CHARACTERS_PER_TOKEN
        )
        # A server that misses the end of a model's thoughts takes the answer for one of them.
        text = self._chat.redacted(message.content.strip() or message.thoughts)
        if ending in ("length", "max_tokens", "model_length"):
            run.reject(f"the reply was cut off, at {room:,} tokens or at the server's own limit: be briefer")
        elif message.refusal or ending == "content_filter":
            why = self._chat.redacted(message.refusal)[:_LONGEST_NOTES]
            run.reject(f"the reply was withheld: {why or 'the server filters its content'}")
        elif (artefact := _artefact(state, text)) is None:
            run.reject(f"the reply has no block that is fenced as {_language(state)}")
        else:
            run.submit(artefact)


def _language(state: State) -> Literal["python", "json"]:
    """Code is asked for as it is, since models get its escaping in JSON wrong."""
    return "python" if "source" in stages.STAGES[state.stage].artefact.model_fields else "json"


def _form(state: State) -> str:
    if _language(state) == "json":
        schema = prompts.schema(state)
        return f"End with one JSON object, in a block fenced as json, that fits this schema:\n{schema}"
    stop = " To stop, end with the word STOP and no block." * (state.stage == Stage.OPTIMISATION)
    return f"Give your notes in a few sentences, and then the whole file in one block fenced as python.{stop}"


def _artefact(state: State, reply: str) -> str | None:
    """As JSON. The last block counts, since a model may think aloud before it."""
    reply = reply.rpartition("</think>")[2].replace("\r\n", "\n").strip()
    language = _language(state)
    fenced = _FENCED.findall(reply)
    blocks = [block for tag, block in fenced if tag.lower() in _TAGS[language]]
    blocks = blocks or [block for tag, block in fenced if not tag]  # which are otherwise sample output
    if language == "json":
        return blocks[-1] if blocks else reply if reply.startswith("{") else None
    notes = _FENCED.sub("", reply).strip()[:_LONGEST_NOTES]
    if blocks:
        return json.dumps({"source": blocks[-1], "notes": notes})
    is_stop = state.stage == Stage.OPTIMISATION and "STOP" in reply[-20:]
    return json.dumps({"notes": notes}) if is_stop else None
