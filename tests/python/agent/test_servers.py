"""The ways in which OpenAI-compatible servers differ, and fail. The clock is one that nothing waits for."""

import json
import socket
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from agent.samples import SHIFT
from agent.scripted import HANG_UP, SILENCE, Raw, completion
from tilewright.agent import orchestrator, workspace
from tilewright.agent.drivers.endpoint import Endpoint
from tilewright.agent.errors import AgentError
from tilewright.agent.state import State

PLAN = f"```json\n{json.dumps(SHIFT)}\n```"
GOOD = completion(PLAN)
BACK_OFF = [1, 2, 4, 8, 16, 32, 32]


def reply(status=200, **body):
    return Raw(json.dumps(body), status)


@pytest.fixture
def waits(monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: time.monotonic() + sum(waits))
    monkeypatch.setattr(orchestrator, "time", clock)
    return waits


@pytest.fixture
def run(out, waits):
    with workspace.create(out, State(request="Add")) as opened:
        yield orchestrator.Run(opened, tell=lambda entry: None)


@pytest.fixture
def endpoint(server):
    return Endpoint(server.url, "scripted", timeout=600, reply_tokens=16_000)


@pytest.fixture
def is_answered(run, endpoint):
    def ask():
        endpoint.answer(run)
        return run.state.pending and run.state.pending["name"] == "shift" and not run.state.attempts

    return ask


@pytest.fixture
def failure(run, endpoint):
    def ask(endpoint=endpoint):
        with pytest.raises(AgentError) as error:
            endpoint.answer(run)
        assert not run.state.attempts
        return str(error.value)

    return ask


def has_system_role(request):
    return request["messages"][0]["role"] == "system"


@pytest.mark.parametrize(
    ("objects_to", "refusal", "limit"),
    [
        (lambda x: "max_completion_tokens" in x, reply(422, detail="no"), "max_tokens"),
        (lambda x: "max_tokens" in x, reply(400, error={"param": "max_tokens"}), "max_completion_tokens"),
        (lambda x: "max_tokens" in x, reply(error="no such field"), "max_completion_tokens"),
        (lambda x: 16_000 in x.values(), reply(400, message="the range is [1, 8192]"), None),
        (has_system_role, reply(400, message="Developer instruction is not enabled"), "max_tokens"),
        (has_system_role, reply(500, error={"message": "System role not supported"}), "max_tokens"),
    ],
)
def test_the_form_that_a_server_takes_is_found_once(server, is_answered, waits, objects_to, refusal, limit):
    server.replies = lambda prompt: refusal if objects_to(server.requests[-1]) else GOOD
    assert is_answered() and not waits
    request, count = server.requests[-1], len(server.requests)
    assert {name: request[name] for name in request.keys() - {"model", "messages"}} == (
        {limit: 16_000} if limit else {}
    )
    assert "You are one role" in str(request) and "you are the planner" in server.prompts[-1]
    assert is_answered() and server.requests[count:] == [request]


def test_a_request_that_is_refused_in_every_form_fails_with_each_reason(server, failure, waits):
    def refuse(prompt):
        return reply(400, error="old name" if "max_tokens" in server.requests[-1] else "提示太长")

    server.replies = refuse
    said = failure()
    assert said.count("old name") == said.count("提示太长") == 1 and not waits


@pytest.mark.parametrize(
    "message",
    [
        {"content": [{"type": "text", "text": PLAN[:40]}, {"type": "output_text", "text": PLAN[40:]}]},
        {"content": [PLAN, {"type": "reasoning", "text": "\n```json\n1\n```"}, {"type": "image_url"}]},
        {"content": [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"text": PLAN}]},
        {"content": PLAN, "reasoning_content": "```json\n1\n```", "refusal": None, "tool_calls": None},
        {"content": None, "reasoning_content": PLAN},
        {"content": "\n", "reasoning": PLAN},
        {"content": f"<think>\n```json\n1\n```\n</think>\r\n```JSON\r\n{json.dumps(SHIFT)}\r\n```"},
    ],
)
def test_the_answer_is_found_in_the_message(server, is_answered, message):
    server.replies = [reply(choices=[{"message": message, "finish_reason": None}], error=None)]
    assert is_answered()


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"total_tokens": 70, "prompt_tokens": 1, "completion_tokens": 2}, 70),
        ({"total_tokens": None, "prompt_tokens": 30, "completion_tokens": 12}, 42),
        ({"input_tokens": 5, "output_tokens": 6}, 11),
        *((usage, None) for usage in (None, {}, {"total_tokens": -1}, "many")),
    ],
)
def test_tokens_are_counted_or_else_estimated(server, is_answered, run, usage, tokens):
    server.replies = [reply(choices=[{"message": {"content": PLAN, "reasoning": "x" * 3000}}], usage=usage)]
    assert is_answered()
    sent = sum(len(message["content"]) for message in server.requests[0]["messages"])
    assert run.state.tokens == (tokens or sent // 3 + (len(PLAN) + 3000) // 3)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "900"}, 900),
        ({"Retry-After": "2.5"}, 2.5),
        ({"Retry-After": "0"}, 1),
        ({"Retry-After": "7", "retry-after-ms": "6500"}, 6.5),
        ({"Retry-After": formatdate(1e9 + 240, usegmt=True), "Date": formatdate(1e9, usegmt=True)}, 240),
        ({"Retry-After": formatdate(1e9, usegmt=True)}, 1),
        *(({"Retry-After": nonsense}, 1) for nonsense in ("soon", "-5", "nan", "inf")),
    ],
)
def test_the_wait_that_a_server_names_is_kept(server, is_answered, waits, capsys, headers, wait):
    server.replies = [Raw("", 429, headers), GOOD]
    assert is_answered() and waits == [wait]
    assert f"answered 429\n    Asking again in {wait:.0f} s" in capsys.readouterr().err


def test_a_date_is_by_our_clock_if_the_server_has_none(server, is_answered, waits):
    server.replies = [Raw("", 503, {"Retry-After": formatdate(time.time() + 2000, usegmt=True)}), GOOD]
    assert is_answered() and 1000 < waits[0] <= 2000


def test_a_rate_limit_is_waited_out_for_as_long_as_the_run_may_take(server, failure, run, waits, out):
    run.state.limits.max_seconds = 600
    server.replies = lambda prompt: reply(429, error="You exceeded your current quota, for this minute")
    said = failure()
    assert "its 600 s would be spent in waiting 32 s more" in said and "for this minute" in said
    assert waits[:7] == BACK_OFF and 400 < sum(waits) < State.read(out / "state.json").seconds


def test_a_wait_past_the_end_of_the_run_is_not_begun(server, failure, waits):
    server.replies = [Raw("", 429, {"Retry-After": "86400"})]
    assert "waiting 86,400 s more; raise --max-seconds" in failure() and not waits


@pytest.mark.parametrize(
    "outage",
    [
        Raw("<html>Bad gateway</html>", 502),
        HANG_UP,
        reply(error={"code": 429, "message": "upstream"}),
        reply(error="The model is overloaded"),
        reply(object="error", message="down", code="503"),
        reply(choices=[{"message": {"content": "Half"}, "error": {"code": 502}}]),
        reply(choices=[{"message": {"content": "Half"}, "finish_reason": "error"}]),
        reply(choices=None, base_resp={"status_code": 1002, "status_msg": "rate limit"}),
        Raw('[{"error": {"code": 500}}]'),
    ],
)
def test_an_outage_costs_no_attempt(server, is_answered, waits, outage):
    server.replies = [outage, outage, GOOD]
    assert is_answered() and waits == [1, 2]


def test_an_outage_that_lasts_ends_the_run_with_the_servers_message(server, failure, waits):
    server.replies = [HANG_UP, *[reply(error={"code": 429, "message": "no provider is free"})] * 6]
    said = failure()
    assert "no provider is free" in said and "That was try 7" in said and waits == BACK_OFF[:6]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (reply(429, error={"code": "insufficient_quota"}), "Waiting would not help"),
        (reply(429, error={"message": "Request too large for tokens per min"}), "Waiting would not help"),
        (reply(error={"code": 429, "message": "Insufficient balance"}), "Waiting would not help"),
        (reply(402, error="Pay first"), "Pay first"),
        (reply(error={"code": 401, "message": "Who are you?"}), "Who are you?"),
        (reply(404, detail="No such model"), "No such model"),
    ],
)
def test_what_waiting_cannot_mend_ends_the_run_at_once(server, failure, waits, error, message):
    server.replies = [error]
    assert message in failure() and len(server.requests) == 1 and not waits


def test_a_server_that_never_answers(server, failure, run, waits):
    server.replies = lambda prompt: SILENCE
    impatient = Endpoint(server.url, "scripted", timeout=0.01, reply_tokens=1)
    assert "did not answer in 0.01 s\nThat was try 4" in failure(impatient)
    waits.append(run.seconds_left() - 0.05)
    assert "its 3600 s were spent in waiting" in failure()


def test_a_server_that_is_not_there(failure, waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        assert f"{url} cannot be reached" in failure(Endpoint(url, "m", timeout=600, reply_tokens=1))
    assert waits == BACK_OFF[:3]
