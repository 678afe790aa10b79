"""A scripted client: speaks each API as Codex, Claude Code, OpenCode or a plain script would."""

import json
import uuid
from dataclasses import dataclass, field

import httpx
from websockets import ConnectionClosed
from websockets.sync.client import connect

PATHS = {"responses": "/v1/responses", "messages": "/v1/messages", "chat": "/v1/chat/completions"}
GEMINI_PATH = "/v1beta/models/m:generateContent"
HISTORY = {"responses": "input", "messages": "messages", "chat": "messages", "gemini": "contents"}
TOOLS = [{"type": "function", "name": name, "description": "A tool."} for name in ("read", "edit")]
_LAST_FRAMES = "response.completed", "response.incomplete", "response.failed", "error"
_http = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_connections=None))


def post(url, content, headers=None, *, follow=False):
    return _http.post(url, content=content, headers=headers, follow_redirects=follow)


def get(url):
    return _http.get(url)


def user(text):
    return {"role": "user", "content": text}


def tool_step(output, id="call_1"):
    call = {"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"}
    return [call, {"type": "function_call_output", "call_id": id, "output": output}]


def codex_metadata(thread, kind="turn", **fields):
    turn = {"thread_id": thread, "request_kind": kind, "window_number": 0, **fields}
    return {"client_metadata": {"x-codex-turn-metadata": json.dumps(turn)}}


def events_of(raw):
    lines = [line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


@dataclass
class Heard:
    events: list
    raw: bytes = b""
    status: int = 101
    headers: dict = field(default_factory=dict)

    @property
    def response(self):
        return self.events[-1].get("response", {}) if self.events else {}

    @property
    def text(self):
        deltas = [(event.get("choices") or [event])[0].get("delta") or "" for event in self.events]
        return "".join(
            d if isinstance(d, str) else d.get("text") or d.get("content") or "" for d in deltas
        )

    @property
    def tokens(self):
        return int(self.headers["x-ctxguard-tokens"])

    @property
    def action(self):
        return self.headers.get("x-ctxguard-action")


class Caller:
    """One conversation. Over WebSocket it sends deltas on a chain, as Codex does."""

    def __init__(
        self, url, client="codex", api="responses", *, model="gpt-5.5", websocket=False, tls=None
    ):
        self.tls, self.follows = tls, True
        self.url, self.client, self.api, self.model = url + PATHS[api], client, api, model
        self.thread, self.history, self.metadata = str(uuid.uuid4()), [], {}
        name = {"claude": "x-claude-code-session-id", "opencode": "x-opencode-session-id"}
        self.headers = {name.get(client, "thread-id"): self.thread}
        self.socket, self._chain = None, ("", 0)
        if websocket:
            self.reconnect()

    def reconnect(self):
        self._chain, self._sent = ("", 0), 0
        self.socket = connect(
            self.url.replace("http", "ws", 1),
            additional_headers=self.headers | {"originator": "codex-tui"},
            compression=None,
            max_size=None,
            proxy=None,
            ssl=self.tls,
        ).__enter__()

    def say(self, text, **extra):
        return self.send([user(text)], **extra)

    def compact(self):
        heard = self.send([{"type": "compaction_trigger"}], kind="compaction")
        if heard.response.get("status") == "completed":
            self.history, self._chain = heard.response["output"], ("", 0)
        else:
            self.history.pop()
        return heard

    def send(self, items=(), kind="turn", **extra):
        self.history += items
        heard = self._socket(kind, extra) if self.socket else self.post(self.body(kind, **extra))
        if self.api == "responses":
            self.history += heard.response.get("output", [])
        elif heard.text:
            self.history.append({"role": "assistant", "content": heard.text})
        self._chain = (
            heard.response.get("id") if "usage" in heard.response else "",
            len(self.history),
        )
        return heard

    def body(self, kind="turn", **extra):
        body = {"model": self.model, "stream": True, "tools": TOOLS}
        body[HISTORY[self.api]] = self.history
        if self.api == "chat":
            body["stream_options"] = {"include_usage": True}
        if self.client == "codex":
            body |= codex_metadata(self.thread, kind, **self.metadata)
        return body | extra

    def post(self, body, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = post(self.url, content, self.headers | headers, follow=self.follows)
        return Heard(events_of(reply.content), reply.content, reply.status_code, reply.headers)

    def listen(self):
        frames = [self.socket.recv(60)]
        while json.loads(frames[-1])["type"] not in _LAST_FRAMES:
            frames.append(self.socket.recv(60))
        return Heard([json.loads(frame) for frame in frames], "\n".join(frames).encode())

    def _socket(self, kind, extra):
        parent, known = self._chain
        chained = {"previous_response_id": parent, "input": self.history[known:]} if parent else {}
        try:
            self.socket.send(json.dumps(self.body(kind, type="response.create", **chained | extra)))
            return self.listen()
        except ConnectionClosed:
            if self._sent == 0:
                raise
            self.reconnect()
            return self._socket(kind, extra)
        finally:
            self._sent += 1
