"""A model behind an OpenAI-compatible endpoint plays the roles. Each turn is a new conversation."""

import asyncio
import json
import os
import re
from typing import Literal
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, Field, ValidationError

from tilewright.agent import prompts, stages
from tilewright.agent.errors import AgentError, problems
from tilewright.agent.orchestrator import Run
from tilewright.agent.state import Stage, State
from tilewright.language.tracing import printable

_RETRIES = 4  # by the SDK, which backs off and heeds Retry-After
_CHARACTERS_PER_TOKEN = 3  # too few, to be safe
_LONGEST_ERROR, _LONGEST_NOTES = 500, 2000
_SHORTEST_SECRET = (
    8  # anything shorter is a placeholder, such as "x" or "none", which is in ordinary text too
)
_SYSTEM = (
    "You are one role in a team that builds a fused operator with Tilewright, a tile compiler. "
    "An orchestrator checks your artefact by running it, and nothing else that you say has any effect."
)
_FENCED = re.compile(r"^ {0,3}```[ \t]*(\w*)[^`\n]*\n(.*?)^ {0,3}```[ \t]*$", re.MULTILINE | re.DOTALL)
_TAGS = {"json": ("json",), "python": ("python", "python3", "py")}


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int = Field(default=0, ge=0)


class _Completion(BaseModel):
    """The SDK takes whatever a server sends on trust."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class Endpoint:
    def __init__(self, base_url: str, model: str, *, timeout: float, reply_tokens: int) -> None:
        url = urlsplit(base_url)
        if url.username or url.password or url.query:
            raise AgentError("--base-url may hold no user, password or query; put a key in OPENAI_API_KEY")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise AgentError("--base-url must start with http:// or https://, and name a host")
        self._url, self._model, self._timeout, self._reply_tokens = base_url, model, timeout, reply_tokens
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise AgentError("OPENAI_API_KEY has a character that cannot be sent in a header")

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
        if self._model not in state.authors:
            state.authors.append(printable(self._model))

        body = self._fetch(run, system, user, room)
        try:
            completion = _Completion.model_validate_json(body)
        except ValidationError as error:
            state.tokens += asked
            run.reject(f"the server's reply is not a chat completion:\n{problems(error)}")
            return
        choice = completion.choices[0]
        text = self._redacted(choice.message.content or "")
        counted = completion.usage and completion.usage.total_tokens
        state.tokens += counted or asked + len(text) // _CHARACTERS_PER_TOKEN
        if choice.finish_reason == "length":
            run.reject(f"the reply was cut off, at {room:,} tokens or at the end of the context: be briefer")
        elif (artefact := _artefact(state, text)) is None:
            run.reject(f"the reply has no block that is fenced as {_language(state)}")
        else:
            run.submit(artefact)

    def _fetch(self, run: Run, system: str, user: str, room: int) -> str:
        async def fetch() -> str:
            # Without a key of some kind, the SDK refuses to start.
            client = openai.AsyncOpenAI(
                base_url=self._url, api_key=self._key or "none", timeout=self._timeout, max_retries=_RETRIES
            )
            # The SDK's own time-out is for one silence, and bounds neither a trickle nor its waits.
            async with client, asyncio.timeout(run.seconds_left()):
                response = await client.chat.completions.with_raw_response.create(
                    model=self._model,
                    messages=[{"role": "system", "content": system}, {"role": "user", "content": user}],
                    max_completion_tokens=room,
                )
                return response.text

        try:
            return asyncio.run(fetch())
        except TimeoutError:
            why = f"its {run.state.limits.max_seconds:g} s were spent in waiting for {self._url}"
        except openai.APITimeoutError:
            why = f"{self._url} did not answer in {self._timeout:g} s, {_RETRIES + 1} times"
        except openai.APIConnectionError as error:
            why = f"{self._url} cannot be reached: {error.__cause__ or error}"
        except openai.APIError as error:
            why = f"{self._url} refused the request: {error.message}"
        run.fail(printable(self._redacted(why))[:_LONGEST_ERROR])

    def _redacted(self, text: str) -> str:
        """A server may quote the key, as in saying that it is wrong."""
        return text.replace(self._key, "[the API key]") if len(self._key) >= _SHORTEST_SECRET else text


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
