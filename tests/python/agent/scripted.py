"""An OpenAI-compatible server on loopback, which gives the replies that it is told to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Raw(NamedTuple):
    body: str
    status: int = 200
    headers: dict = {}  # noqa: RUF012


SILENCE, HANG_UP = object(), object()


def completion(text, finish_reason="stop", tokens=100):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return Raw(json.dumps({"choices": [choice], "usage": {"total_tokens": tokens}}))


def said(artefact):
    """As a model would put it."""
    if "source" in artefact:
        return completion(f"{artefact.get('notes', '')}\n\n```python\n{artefact['source']}```\n")
    return completion(f"Here it is.\n```json\n{json.dumps(artefact, indent=1)}\n```" if artefact else "STOP")


class Server(ThreadingHTTPServer):
    """`replies` is a list to take them from, or a function of the prompt."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests, self.keys = [], [], []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.keys.append(self.headers["Authorization"])
        if callable(server.replies):
            reply = server.replies(server.prompts[-1])
        else:
            reply = server.replies.pop(0) if server.replies else Raw("the script has run out", 404)
        if reply is SILENCE:
            server.closing.wait()
        if reply is SILENCE or reply is HANG_UP:
            return
        reply = said(reply) if isinstance(reply, dict) else reply
        self.send_response_only(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body.encode())

    def log_message(self, *args):
        pass
