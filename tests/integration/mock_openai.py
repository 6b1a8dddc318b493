"""A small OpenAI-compatible server that takes each word for a token, and misbehaves on request."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# What `weft bench serve` sends before its load.
TRIALS = 2
CHAT_TEMPLATE_TOKENS = 7


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        assert self.path == "/v1/models"
        self.reply(200, {"data": [{"id": "mock"}, {"id": "second"}]})

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.is_chat = "messages" in self.body
        with self.server.lock:
            index = len(self.server.requests) - TRIALS
            self.server.requests.append((self.path, self.headers, self.body))
        with contextlib.suppress(ConnectionError):
            self.server.respond(self, index)

    def reply(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def open_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.chunk(": ping\r\n\r\n")
        if self.is_chat:
            self.event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})

    def chunk(self, text):
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def event(self, content):
        self.chunk(f"data: {content if isinstance(content, str) else json.dumps(content)}\r\n\r\n")

    def token(self, text=" a", finish=None):
        content = {"delta": {"content": text}} if self.is_chat else {"text": text}
        self.event({"choices": [content | {"finish_reason": finish}], "usage": None})

    def stream(self, *events):
        """One token, these events and the end of the response."""
        self.open_stream()
        self.token()
        for event in events:
            self.event(event)
        self.chunk("")

    def answer(self, tokens=None, first_s=0, between_s=0):
        tokens = tokens or self.body["max_tokens"]
        self.open_stream()
        for i in range(tokens):
            time.sleep(between_s if i else first_s)
            self.token()
        self.token("", "length")
        if "stream_options" in self.body:
            prompt = self.body["messages"][0]["content"] if self.is_chat else self.body["prompt"]
            words = len(prompt.split()) + self.is_chat * CHAT_TEMPLATE_TOKENS
            usage = {"prompt_tokens": words, "completion_tokens": tokens}
            self.event({"choices": [], "usage": usage})
        self.event("[DONE]")
        self.chunk("")


class MockOpenAi(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.requests = []
        # Takes the handler and the request's place in the load.
        self.respond_to_load = lambda handler, _: handler.answer()

    def respond(self, handler, index):
        if index < 0:
            handler.answer()
        else:
            self.respond_to_load(handler, index)

    @contextlib.contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01]).start()
            try:
                yield self
            finally:
                self.shutdown()
