"""A model server on loopback that speaks Anthropic Messages, scripted by a Python function of the request.

def script(request):
    return f"saw {request.results[0].text}" if request.results else Call("bus_roster")

with Model(script) as model:
    ...  # point the client at model.url
    model.wait_for(lambda request: request.results)

A script returns text, a `Call`, a list of those, or `Fail`. Each request has a thread, so a script may block.
"""

import contextlib
import json
import threading
import traceback
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Call:
    """The model calls a tool."""

    name: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Fail:
    """The server answers with an error. Clients do not retry a 400."""

    message: str = "scripted failure"
    status: int = 400


@dataclass(frozen=True)
class Result:
    """What a tool call came to, as the model sees it."""

    name: str
    text: str
    is_error: bool


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    """The text blocks of a message's content, joined."""
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


@dataclass(frozen=True)
class Request:
    body: dict
    headers: dict  # names in lower case

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        return text_of(self.body.get("system"))

    @property
    def tools(self):
        """The names of the tools on offer."""
        return [tool["name"] for tool in self.body.get("tools", [])]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def fresh(self):
        """The content blocks that came after the model last spoke."""
        spoke = max((i for i, message in enumerate(self.messages) if message["role"] == "assistant"), default=-1)
        return [block for message in self.messages[spoke + 1 :] for block in _blocks(message["content"])]

    @property
    def text(self):
        """The text that came after the model last spoke, tool results aside."""
        return text_of(self.fresh)

    @property
    def results(self):
        """The results of the calls that the model has just made."""
        blocks = (block for message in self.messages for block in _blocks(message["content"]))
        names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
        return [
            Result(names[block["tool_use_id"]], text_of(block.get("content")), bool(block.get("is_error")))
            for block in self.fresh
            if block["type"] == "tool_result"
        ]


class Model:
    def __init__(self, script=lambda request: "ok"):
        self.script = script
        self.requests = []
        self._errors = []
        self._arrived = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.respond = self._respond
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self._errors, "the script raised:\n" + "\n".join(self._errors)

    def wait_for(self, matches, timeout=30):
        """The first request, past or future, for which `matches(request)` is true."""
        with self._arrived:
            found = self._arrived.wait_for(lambda: next(filter(matches, self.requests), None), timeout)
        last = [(request.text[-300:], request.results) for request in self.requests[-5:]]
        assert found, f"no such request among {len(self.requests)}; the last were {last}"
        return found

    def _respond(self, request):
        with self._arrived:
            self.requests.append(request)
            self._arrived.notify_all()
        try:
            return self.script(request)
        except Exception:
            self._errors.append(traceback.format_exc())
            return Fail("the script raised")


def _message(request, reply):
    content = [
        {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": part.name, "input": part.arguments}
        if isinstance(part, Call)
        else {"type": "text", "text": part}
        for part in (reply if isinstance(reply, list) else [reply])
    ]
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 10},
    }


def _events(message):
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": message["usage"]}
    yield {"type": "message_stop"}


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client that was cancelled or killed hangs up
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        if path.endswith("/count_tokens"):
            return self._send(200, json.dumps({"input_tokens": 10}))
        if not path.endswith("/messages"):
            return self._fail(Fail(f"no route {path}", 404))
        request = Request(json.loads(body), {name.lower(): value for name, value in self.headers.items()})
        reply = self.server.respond(request)
        if isinstance(reply, Fail):
            return self._fail(reply)
        message = _message(request, reply)
        if not request.body.get("stream"):
            return self._send(200, json.dumps(message))
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _events(message))
        return self._send(200, stream, "text/event-stream")

    def _fail(self, failure):
        error = {"type": "invalid_request_error", "message": failure.message}
        self._send(failure.status, json.dumps({"type": "error", "error": error}))

    def _send(self, status, text, content_type="application/json"):
        data = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
