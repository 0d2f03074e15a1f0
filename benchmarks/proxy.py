"""A loopback proxy that makes a server remote: it waits before every request, and counts them.

Bytes pass unchanged, so it also stands in front of S3, whose signatures cover the headers::

    with remote(server_url) as proxy:
        read(f"{proxy.url}/a.tif")
        print(proxy.traffic())
"""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

DELAY_S = 0.03
_PIECE_BYTES = 2**18


@dataclass(frozen=True)
class Traffic:
    """What has passed through the proxy."""

    requests: int
    received_bytes: int

    def __str__(self) -> str:
        return f"{self.requests:,} requests, {self.received_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True)
class Proxy:
    """A running proxy, whose `url` stands for the server's."""

    url: str
    _process: subprocess.Popen

    def traffic(self) -> Traffic:
        """The traffic since the last call."""
        print(file=self._process.stdin, flush=True)
        return Traffic(*map(int, self._process.stdout.readline().split()))


@contextmanager
def remote(url: str, *, delay_s: float = DELAY_S) -> Iterator[Proxy]:
    """Stand in front of an HTTP server on loopback, in a process of its own."""
    command = [sys.executable, "-I", __file__, str(urlsplit(url).port), str(delay_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:
        yield Proxy(own.stdout.readline().strip(), own)  # it ends when its input is closed


class _Relay(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            Thread(target=self._pass_replies, args=[upstream], daemon=True).start()
            try:
                while first_line := self.rfile.readline():
                    self._pass_request(first_line, upstream)
            finally:
                upstream.shutdown(socket.SHUT_RDWR)

    def _pass_request(self, first_line: bytes, upstream: socket.socket) -> None:
        headers = parse_headers(self.rfile)
        self.server.requests.append(1)
        time.sleep(self.server.delay_s)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.raw_items())
        upstream.sendall(first_line + f"{lines}\r\n".encode("latin-1"))
        if "chunked" not in headers.get("Transfer-Encoding", ""):
            upstream.sendall(self.rfile.read(int(headers.get("Content-Length", 0))))
            return
        while size := int((line := self.rfile.readline()).partition(b";")[0], 16):
            upstream.sendall(line + self.rfile.read(size + 2))
        while line.strip():  # the last chunk's line, and any trailers
            upstream.sendall(line)
            line = self.rfile.readline()
        upstream.sendall(line)

    def _pass_replies(self, upstream: socket.socket) -> None:
        buffer = memoryview(bytearray(_PIECE_BYTES))
        with suppress(OSError):
            while size := upstream.recv_into(buffer):
                self.server.sizes.append(size)
                self.connection.sendall(buffer[:size])
            self.connection.shutdown(socket.SHUT_RDWR)


def _serve(port: int, delay_s: float) -> None:
    ThreadingTCPServer.daemon_threads, ThreadingTCPServer.request_queue_size = True, 512
    server = ThreadingTCPServer(("127.0.0.1", 0), _Relay)
    server.target, server.delay_s = ("127.0.0.1", port), delay_s
    server.requests, server.sizes = [], []
    Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_address[1]}", flush=True)
    for _ in sys.stdin:
        requests, sizes, server.requests, server.sizes = server.requests, server.sizes, [], []
        print(len(requests), sum(sizes), flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), float(sys.argv[2]))
