"""MinIO, and a proxy in front of it that fails on demand."""

import http.client
import json
import random
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock

import requests
from botocore.session import Session

from tests.services.processes import answers, call, running

MINIO = "http://127.0.0.1:19000"
PRIVATE = "https://127.0.0.1:19002"
PROXY = "http://127.0.0.1:19001"
KEYS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret123"}


def run_minio(folder, url=MINIO):
    """For an https address, its own certificate is `folder`/public.crt."""
    env = {
        "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    if url.startswith("https"):
        files = "-keyout", folder / "private.key", "-out", folder / "public.crt"
        names = "-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1"
        call("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names)
    command = ["minio", "server", "data", "--address", url.partition("//")[2], "--certs-dir=."]
    trusted = {"verify": str(folder / "public.crt")}
    return running(
        command, folder, env=env, ready=lambda: answers(f"{url}/minio/health/cluster", **trusted)
    )


def keys_limited_to(folder):
    """The variables of temporary keys that can list a bucket, and use only one s3:// folder."""
    arn = folder.replace("s3://", "arn:aws:s3:::")
    rules = [
        {"Effect": "Allow", "Action": ["s3:*"], "Resource": [f"{arn}/*"]},
        {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [arn.partition("/")[0]]},
    ]
    service = Session().create_client("sts", "us-east-1", None, True, None, MINIO, *KEYS.values())
    policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
    role = {"RoleArn": "arn:minio:iam:::role/any", "RoleSessionName": "test", "Policy": policy}
    keys = service.assume_role(**role)["Credentials"]
    names = [*KEYS, "AWS_SESSION_TOKEN"]
    return dict(
        zip(names, map(keys.get, ["AccessKeyId", "SecretAccessKey", "SessionToken"]), strict=True)
    )


class Faults:
    """Controls the proxy."""

    def fail(self, share, *, seed=0, kinds=(500, 503, "drop", "lost"), methods=None):
        """Fail a share of requests from now on; 0 stops it.

        A kind is a status, "full" (MinIO's answer when its disk is), "drop" (no answer), or "lost"
        (carried out, but the answer never arrives). `methods` limits it to some, such as ["PUT"].
        """
        order = {"share": share, "seed": seed, "kinds": list(kinds), "methods": methods}
        requests.post(f"{PROXY}/_faults", json=order, timeout=30).raise_for_status()

    @property
    def count(self):
        """How many requests were failed since the last `fail`."""
        return requests.get(f"{PROXY}/_faults", timeout=30).json()


@contextmanager
def run_proxy(folder):
    """In a process of its own, because GDAL holds the GIL during some requests."""
    command, env = [sys.executable, "-m", __name__], {"PYTHONPATH": ":".join(sys.path)}
    with running(command, folder, env=env, ready=lambda: answers(f"{PROXY}/_faults")):
        yield Faults()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/_faults":
            return self._obey(body)
        fault = self._draw()
        if fault == "full":
            error = "<Code>XMinioStorageFull</Code><Message>Storage is full</Message>"
            return self._send(507, f"<Error>{error}</Error>".encode())
        if isinstance(fault, int):
            return self._send(fault, b"")
        if fault != "drop":
            upstream = http.client.HTTPConnection(MINIO.removeprefix("http://"))
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
            upstream.close()
        if fault is None:
            return self._send(reply.status, content, reply.getheaders())
        self.close_connection = True
        return None

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass

    def _obey(self, body):
        if body:
            self.server.order, self.server.count = json.loads(body), 0
            self.server.random.seed(self.server.order["seed"])
        self._send(200, str(self.server.count).encode())

    def _draw(self):
        server, order = self.server, self.server.order
        with server.lock:
            chosen = self.command in (order.get("methods") or [self.command])
            if chosen and server.random.random() < order["share"]:
                server.count += 1
                return server.random.choice(order["kinds"])
        return None

    def _send(self, status, content, headers=()):
        self.send_response_only(status)
        kept = {name: value for name, value in headers if name != "Transfer-Encoding"}
        for name, value in ({"Content-Length": len(content)} | kept).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    proxy = ThreadingHTTPServer(("127.0.0.1", int(PROXY.rpartition(":")[2])), _Handler)
    proxy.order, proxy.count, proxy.random, proxy.lock = {"share": 0}, 0, random.Random(), Lock()
    proxy.serve_forever()
