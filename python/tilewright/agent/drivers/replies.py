"""What a server has sent. Those that call themselves OpenAI-compatible differ, and the SDK checks nothing."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from time import time
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field

_COMPLAINTS = {"error", "message", "msg", "detail", "base_resp"}
_PASSING = re.compile(
    r"rate.?limit|too many|overload|capacity|busy|unavailable|temporar|try again|timed?.?out|server.error",
    re.I,
)
_OF_THE_REQUEST = re.compile(
    r"invalid|unsupported|not supported|forbidden|param|field|token|role|bad.request", re.I
)
# Not "exceeded your current quota", which is also said of a limit for each minute.
_EXHAUSTED = re.compile(
    r"insufficient.(quota|balance|credit|funds)|exceeded_current_quota|billing_|credit balance"
    r"|request too large",
    re.I,
)
# Some servers answer with 500 when a chat template, or the server behind them, refuses the request.
_OF_THE_FORM = re.compile(
    r"system role|roles must alternate|(unsupported|unexpected|unknown).{0,40}max_(completion_)?tokens", re.I
)


def _text(content: Any) -> str:
    """It may be null, or in parts, of which only some are the answer."""
    match content:
        case str():
            return content
        case list():
            return "".join(map(_text, content))
        case {"text": text} if content.get("type") not in ("thinking", "reasoning", "reasoning_text"):
            return _text(text)
    return ""


def _tokens(usage: object) -> int:
    """0 if the server has not counted them."""
    counts = usage if isinstance(usage, dict) else {}
    for names in ("total_tokens",), ("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens"):
        if all(type(counts.get(name)) is int and counts[name] > 0 for name in names):
            return sum(counts[name] for name in names)
    return 0


_Text: TypeAlias = Annotated[str, BeforeValidator(_text)]


class _Message(BaseModel):
    content: _Text = ""
    reasoning_content: _Text = ""
    reasoning: _Text = ""
    refusal: _Text = ""

    @property
    def thoughts(self) -> str:
        return self.reasoning_content or self.reasoning


class _Choice(BaseModel):
    message: _Message
    finish_reason: _Text = ""


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    tokens: Annotated[int, BeforeValidator(_tokens)] = Field(default=0, validation_alias="usage")


@dataclass(frozen=True)
class Trouble:
    """Why there is no completion."""

    message: str
    is_refusal: bool = False  # of the request in this form
    retries: float = 0  # that are worth making
    wait: float | None = None  # the seconds that the server asks for


def trouble(status: int, headers: Mapping[str, str], body: str, *, retries: int) -> Trouble | None:
    """None unless it is an error, which may come with the status 200. `retries` is for an outage."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        content = body
    is_accepted = status < HTTPStatus.MULTIPLE_CHOICES
    if is_accepted and not (content := _error_in(content)):
        return None
    said = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    message = f"answered {status}{' with an error' * is_accepted}{': ' * bool(said)}{said}"
    status = _status_of(content, said) if is_accepted else status
    wait = _retry_after(headers)
    if wait is None and _EXHAUSTED.search(said):
        return Trouble(f"{message}\nWaiting would not help.")
    if status in (400, 422) or (status >= 500 and wait is None and _OF_THE_FORM.search(said)):
        return Trouble(message, is_refusal=True)
    if status in (408, 409, 429) or status >= 500:
        # A request that was accepted may be charged for, so it is not repeated without end.
        is_limit = not is_accepted and (status == 429 or wait is not None)
        return Trouble(message, retries=math.inf if is_limit else retries, wait=wait)
    return Trouble(message)


def _error_in(content: Any) -> Any:
    match content:
        case [first]:
            return _error_in(first)
        case {"error": error} | {"choices": [{"error": error}, *_]} if error:
            return error
        case {"choices": [{"finish_reason": "error"}, *_]}:
            return {"code": 502, "message": "the reply ended in an error"}
        case dict() if not content.get("choices") and any(map(content.get, _COMPLAINTS)):
            return {key: value for key, value in content.items() if value}
    return None


def _status_of(error: object, said: str) -> int:
    """The one that the error should have come with."""
    for code in map(error.get, ("code", "status", "status_code")) if isinstance(error, dict) else ():
        if re.fullmatch(r"[45]\d\d", str(code)):
            return int(str(code))
    return 400 if _OF_THE_REQUEST.search(said) and not _PASSING.search(said) else 503


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in ("retry-after-ms", 1e-3), ("retry-after", 1):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < math.inf:
                return seconds
    # A date is by the server's clock, which need not agree with ours.
    then, now = (parsedate_tz(headers.get(name, "")) for name in ("retry-after", "date"))
    with suppress(ValueError, OverflowError):
        return max(mktime_tz(then) - (mktime_tz(now) if now else time()), 0) if then else None
    return None
