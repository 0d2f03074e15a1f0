"""A loopback web server for tests: files by range, an S3 store, a STAC API, and failures on demand.

It runs in a process of its own, because GDAL holds the GIL during some requests and would wait
for ever on a server thread of the same process.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from urllib.request import urlopen
from xml.etree import ElementTree


class Server:
    """Serves a folder at `url`, which also does for a path-style S3 endpoint."""

    def __init__(self, url):
        self.url = url
        self.api = f"{url}/api"

    def publish(self, items, *, page_size=2, collections=()):
        """List item dictionaries at `api`. Like some real servers, it ignores all filters."""
        self._tell("publish", items=items, page_size=page_size, collections=list(collections))

    def fail(self, pattern, status, *, times=10**9, after=0):
        """Answer requests whose path and query match with `status`, or "cut" their body short."""
        self._tell("fail", pattern=pattern, status=status, times=times, after=after)

    def requests(self):
        """Each request so far: its method, path, query, body, signed, status and bytes sent."""
        return self._tell("requests")

    def reset(self):
        """Forget the requests so far, and stop failing."""
        self._tell("reset")

    def _tell(self, order, **details):
        with urlopen(f"{self.url}/_control/{order}", json.dumps(details).encode()) as reply:
            return json.load(reply)


@contextmanager
def serve(folder):
    """Serve a folder for the length of the block."""
    # Imported here so that the server's own process starts quickly.
    from s3fs import S3FileSystem

    S3FileSystem.clear_instance_cache()  # a client keeps the endpoint that it was made with
    command = [sys.executable, __file__, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process.stdout.readline().strip())
        finally:
            process.terminate()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open, as real servers do
    disable_nagle_algorithm = True

    def do_GET(self):
        address = urlsplit(self.path)
        path = unquote(address.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        writes = self.command == "PUT" or address.query == "delete"
        body = {} if writes else json.loads(sent or "{}")
        with self.server.lock:
            if path.startswith("/_control/"):
                return self._send(*_json(self._obey(path.removeprefix("/_control/"), body)))
            failure = self._failure()
        if isinstance(failure, int):
            status, headers, content = failure, {}, b""
        elif writes:
            status, headers, content = self._change(path, sent)
        elif "list-type=2" in address.query:
            status, headers, content = self._list(path, dict(parse_qsl(address.query)))
        else:
            status, headers, content = self._api(path, body) or self._file(path)
        length = len(content)
        sent = 0 if self.command == "HEAD" else length // 2 if failure == "cut" else length
        request = {"method": self.command, "path": path, "query": address.query, "body": body}
        signed = "Authorization" in self.headers
        self.server.log.append(request | {"signed": signed, "status": status, "bytes": sent})
        return self._send(status, headers, content, sent)

    do_HEAD = do_POST = do_PUT = do_GET

    def handle(self):
        with suppress(ConnectionError):  # a reader may hang up once it has seen the headers
            super().handle()

    def log_message(self, *_):
        pass

    def _send(self, status, headers, content, sent=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if not isinstance(content, range):
            self.wfile.write(content[:sent])
        elif sent:  # without a copy, so that a benchmark hardly measures the server
            with self.file.open("rb") as stream:
                self.connection.sendfile(stream, content.start, sent)
        self.close_connection |= self.command != "HEAD" and sent not in (None, len(content))

    def _obey(self, order, details):
        if order == "publish":
            self.server.stac = details
        elif order == "fail":
            self.server.failures.append(details)
        elif order == "reset":
            self.server.log, self.server.failures = [], []
        return self.server.log

    def _failure(self):
        for failure in self.server.failures:
            if re.search(failure["pattern"], self.path):
                failure["after"] -= 1
                if -failure["times"] <= failure["after"] < 0:
                    return failure["status"]
        return None

    def _api(self, path, body):
        stac = self.server.stac
        search = {"rel": "search", "href": f"{self.server.url}/api/search", "method": "POST"}
        if path == "/api":
            conforms = [
                f"https://api.stacspec.org/v1.0.0/{part}" for part in ("core", "item-search")
            ]
            return _json(
                {"type": "Catalog", "id": "api", "conformsTo": conforms, "links": [search]}
            )
        if path == "/api/collections":
            named = {item["collection"]: {"id": item["collection"]} for item in stac["items"]}
            named |= {collection["id"]: collection for collection in stac["collections"]}
            return _json({"collections": list(named.values()), "links": []})
        if path == "/api/search":
            if body.get("limit", 10) > 267:  # as Earth Search does
                return 500, {}, b""
            start = body.get("next", 0)
            stop = start + min(stac["page_size"], body.get("limit", 10))
            following = search | {"rel": "next", "body": body | {"next": stop}}
            links = [following] if stop < len(stac["items"]) else []
            features = stac["items"][start:stop]
            return _json({"type": "FeatureCollection", "features": features, "links": links})
        return None

    def _change(self, path, content):
        """S3's PutObject, CopyObject and DeleteObjects."""
        folder = self.server.folder
        file = folder / path.lstrip("/")
        with self.server.lock:
            if self.command == "POST":
                for key in ElementTree.fromstring(content).iterfind(".//{*}Key"):
                    if (file / key.text).is_file():
                        (file / key.text).unlink()
                return 200, {}, b"<DeleteResult/>"
            if "If-None-Match" in self.headers and file.exists():
                return 412, {}, b"<Error><Code>PreconditionFailed</Code></Error>"
            source = unquote(self.headers.get("x-amz-copy-source", "")).lstrip("/")
            (folder / "partial").write_bytes((folder / source).read_bytes() if source else content)
            file.parent.mkdir(parents=True, exist_ok=True)
            (folder / "partial").replace(file)
        return 200, {}, b"<CopyObjectResult/>" if source else b""

    def _list(self, path, query):
        """S3's ListObjectsV2."""
        bucket, prefix, entries = self.server.folder / path.strip("/"), query.get("prefix", ""), {}
        with self.server.lock:
            for file in filter(Path.is_file, (bucket / prefix.rpartition("/")[0]).rglob("*")):
                if (key := file.relative_to(bucket).as_posix()).startswith(prefix):
                    first, slash, _ = key.removeprefix(prefix).partition("/")
                    if slash and "delimiter" in query:
                        key = f"{prefix}{first}/"
                        entries[key] = (
                            f"<CommonPrefixes><Prefix>{quote(key)}</Prefix></CommonPrefixes>"
                        )
                    else:
                        stat = file.stat()
                        about = f'<Size>{stat.st_size}</Size><ETag>"{stat.st_mtime_ns}"</ETag>'
                        entries[key] = f"<Contents><Key>{quote(key)}</Key>{about}</Contents>"
        start = int(query.get("continuation-token", 0))
        stop = start + int(query.get("max-keys", 1000))
        more = (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{stop}</NextContinuationToken>"
        )
        page = "".join(entries[key] for key in sorted(entries)[start:stop])
        page += "<EncodingType>url</EncodingType>" + more * (stop < len(entries))
        return 200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode()

    def _file(self, path):
        """The status, the headers, and which bytes of `self.file` to send."""
        self.file = file = (self.server.folder / path.lstrip("/")).resolve()
        if not (file.is_relative_to(self.server.folder) and file.is_file()):
            return 404, {}, b""
        size = file.stat().st_size
        headers = {"Accept-Ranges": "bytes", "ETag": f'"{file.stat().st_mtime_ns}"'}
        headers["Last-Modified"] = formatdate(file.stat().st_mtime, usegmt=True)
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, headers, range(size)
        if asked[1]:
            first, last = int(asked[1]), min(int(asked[2] or size), size - 1)
        else:
            first, last = max(size - int(asked[2]), 0), size - 1
        if first >= size:
            return 416, {}, b"<Error><Code>InvalidRange</Code></Error>"
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return 206, headers, range(first, last + 1)


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128  # readers connect several at a time
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.url, server.folder = (
        f"http://127.0.0.1:{server.server_port}",
        Path(sys.argv[1]).resolve(),
    )
    server.lock, server.log, server.failures = Lock(), [], []
    server.stac = {"items": [], "collections": []}
    print(server.url, flush=True)
    server.serve_forever()
