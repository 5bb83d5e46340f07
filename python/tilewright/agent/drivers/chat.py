"""Getting one reply from an OpenAI-compatible server: in a form that it takes, and when it has time."""

import asyncio
import os
import sys
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

import openai

from tilewright.agent import report
from tilewright.agent.drivers.replies import Trouble, trouble
from tilewright.agent.errors import AgentError
from tilewright.agent.orchestrator import Run
from tilewright.language.tracing import printable

_SHORTEST_WAIT, _LONGEST_WAIT = 1, 32  # seconds; a wait doubles, unless the server names it
_RETRIES = 6  # in an outage, which makes 63 s of waits
_RETRIES_UNHEARD = 3  # if the server has never answered, and the address may well be wrong
_LONGEST_ERROR = 500
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, such as "none", which is in ordinary text too


class _Dialect(NamedTuple):
    has_system_role: bool
    limit: str | None  # the parameter that caps the reply; None leaves that to the server

    def request(self, system: str, user: str, room: int) -> dict[str, Any]:
        turns = {"system": system, "user": user} if self.has_system_role else {"user": f"{system}\n\n{user}"}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return {"messages": messages} | ({self.limit: room} if self.limit else {})


# The older name is first: a server that lacks the newer may ignore it, but one that drops the older says so.
_DIALECTS = [
    _Dialect(has_system_role, limit)
    for has_system_role in (True, False)
    for limit in ("max_tokens", "max_completion_tokens", None)
]


class Chat:
    def __init__(self, base_url: str, model: str, timeout: float) -> None:
        url = urlsplit(base_url)
        if url.username or url.password or url.query:
            raise AgentError("--base-url may hold no user, password or query; put a key in OPENAI_API_KEY")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise AgentError("--base-url must start with http:// or https://, and name a host")
        self.model, self._url, self._timeout = model, base_url, timeout
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise AgentError("OPENAI_API_KEY has a character that cannot be sent in a header")
        self._dialect, self._has_answered = _DIALECTS[0], False

    def ask(self, run: Run, system: str, user: str, room: int) -> str:
        """The body of the reply. A refusal seldom names its cause reliably, so each dialect is tried."""
        refusals = []
        for dialect in dict.fromkeys([self._dialect, *_DIALECTS]):
            reply = self._persist(run, dialect.request(system, user, room))
            if isinstance(reply, str):
                self._dialect = dialect
                return reply
            refusals.append(self._told(reply))
        run.fail("\n".join(dict.fromkeys(refusals)))

    def redacted(self, text: str) -> str:
        """A server may quote the key, as in saying that it is wrong."""
        return text.replace(self._key, "[the API key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _persist(self, run: Run, request: dict[str, Any]) -> str | Trouble:
        """Waits out all but a refusal."""
        outages, pause = 0, _SHORTEST_WAIT
        while isinstance(reply := self._send(run, request), Trouble) and not reply.is_refusal:
            why = self._told(reply)
            outages += reply.retries <= _RETRIES
            if outages > reply.retries:
                run.fail(why + f"\nThat was try {outages}." * bool(reply.retries))
            wait = pause if reply.wait is None else max(reply.wait, _SHORTEST_WAIT)
            if wait >= run.seconds_left():
                _fail_for_time(run, f"would be spent in waiting {wait:,.0f} s more", why)
            print(report.plain(f"{why}\n    Asking again in {wait:,.0f} s."), file=sys.stderr, flush=True)
            run.wait(wait)
            pause = min(2 * pause, _LONGEST_WAIT)
        return reply

    def _send(self, run: Run, request: dict[str, Any]) -> str | Trouble:
        async def post() -> Any:
            # Without a key of some kind, the SDK refuses to start.
            client = openai.AsyncOpenAI(
                base_url=self._url, api_key=self._key or "none", timeout=self._timeout, max_retries=0
            )
            # The SDK's own time-out is for one silence, and does not bound a trickle.
            async with client, asyncio.timeout(run.seconds_left()):
                return await client.chat.completions.with_raw_response.create(model=self.model, **request)

        retries = _RETRIES if self._has_answered else _RETRIES_UNHEARD
        try:
            response = asyncio.run(post())
        except TimeoutError:
            _fail_for_time(run, "were spent in waiting", f"{self._url} has not answered")
        except openai.APITimeoutError:
            return Trouble(f"did not answer in {self._timeout:g} s", retries=retries)
        except openai.APIConnectionError as error:
            return Trouble(f"cannot be reached: {error.__cause__ or error}", retries=retries)
        except openai.APIStatusError as error:
            response = error.response
        self._has_answered = True
        body: str = response.text
        return trouble(response.status_code, response.headers, body, retries=_RETRIES) or body

    def _told(self, problem: Trouble) -> str:
        return f"{self._url} {printable(self.redacted(problem.message))[:_LONGEST_ERROR]}"


def _fail_for_time(run: Run, spent: str, why: str) -> NoReturn:
    run.fail(f"its {run.state.limits.max_seconds:g} s {spent}; raise --max-seconds to go on. {why}")
