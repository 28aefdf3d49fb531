"""This is a server on loopback that keeps what is posted to it, and answers as it is told."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        posts, answers = self.server.posts, self.server.answers
        posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body, time=time.monotonic()))
        answer = answers[min(len(posts), len(answers)) - 1]
        with suppress(OSError):
            answer(self.wfile) if callable(answer) else self._answer(*answer)

    def _answer(self, status, body="", headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(*answers):
    """An answer is (status, body, headers), or a function that writes it. The last one is repeated."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.posts, server.answers = [], answers or [(200,)]
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
