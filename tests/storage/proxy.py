"""A loopback HTTP server that stands before MinIO and misbehaves as a test tells it to."""

import http.client
import random
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# What differs between two runs of one test: the bucket, a multipart upload's id, and the names of records.
_RANDOM_NAMES = re.compile(
    r"^/[^/?]+|(?<=uploadId=)[^&]+|(?<=/leases/)[^?]+|(?<=/uploads/)[^?]+|(?<=/tags/)[^?]+"
)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def refusal(status, code, message="No."):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


class Proxy(ThreadingHTTPServer):
    """`answer` maps a request to a reply, or to `None` to hang up. It forwards until a test replaces it."""

    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream_port = upstream_port
        self.answer = self.forward
        self.requests = []
        self.closing = threading.Event()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}"

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream_port, timeout=30)
        try:
            connection.request(request.method, request.path, request.body, request.headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(), dict(reply.getheaders()))
        finally:
            connection.close()

    def disturb(self, matches, fault, times=1):
        """Let `fault` answer the next `times` matching requests. The list returned collects them."""
        disturbed, lock = [], threading.Lock()

        def answer(request):
            with lock:
                chosen = matches(request) and len(disturbed) < times
                if chosen:
                    disturbed.append(request)
            return fault(request) if chosen else self.forward(request)

        self.answer = answer
        return disturbed

    def disturb_at_random(self, seed, faults_for, share, most=2):
        """Strike that share of the requests, and no resource more than `most` times.

        Which fault a request meets depends on the seed, the request and how often it was made, and not on
        the order of threads. `faults_for` gives a request's faults by name. The list returned collects those.
        """
        made, strikes, struck, lock = Counter(), Counter(), [], threading.Lock()

        def answer(request):
            faults, resource = faults_for(request), _RANDOM_NAMES.sub("", request.path)
            with lock:
                made[request.method, resource] += 1
                draw = random.Random(f"{seed} {request.method} {resource} {made[request.method, resource]}")
                is_struck = draw.random() < share and strikes[resource] < most
                if is_struck:
                    strikes[resource] += 1
                    struck.append(draw.choice(sorted(faults)))
                fault = faults[struck[-1]] if is_struck else self.forward
            return fault(request)

        self.answer = answer
        return struck

    def lose_reply(self, request):
        self.forward(request)

    def cut_reply(self, request):
        reply = self.forward(request)
        return replace(reply, body=reply.body[: len(reply.body) // 2])

    def corrupt_request(self, request):
        return self.forward(replace(request, body=bytes([request.body[0] ^ 1]) + request.body[1:]))

    def corrupt_reply(self, request):
        reply = self.forward(request)
        return replace(reply, body=reply.body[:-1] + bytes([reply.body[-1] ^ 1]))

    def stay_silent(self, request):
        self.closing.wait(60)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        self.close_connection = True
        reply = self.server.answer(request)
        if reply is None:
            return
        headers = {"Content-Length": len(reply.body), **reply.headers, "Connection": "close"}
        headers.pop("Transfer-Encoding", None)
        with suppress(ConnectionError):
            self.send_response_only(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    def log_message(self, *arguments):
        pass


@contextmanager
def running_proxy(upstream_port=None):
    with Proxy(upstream_port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
