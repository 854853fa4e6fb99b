"""Stand-ins on loopback for a web server and for the Hub. Each serves a folder, and notes what it was asked and sent."""

import gzip
import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse


class Plain(SimpleHTTPRequestHandler):
    """Python's own, which ignores `Range` and shows a folder as a page of links."""

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.requests.append((self.command, self.path))
        return is_valid

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent_bytes += len(body)
            self.wfile.write(body)

    def answer_range(self, body, headers=()):
        if "Range" not in self.headers:
            return self.answer(200, body, headers)
        start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.answer(206, body[start : end + 1], headers)


class Ranges(Plain):
    """It compresses where the client allows that, and then takes the range."""

    def do_GET(self):
        body = Path(self.translate_path(self.path)).read_bytes()
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            return self.answer_range(gzip.compress(body), {"Content-Encoding": "gzip"})
        return self.answer_range(body)

    def do_HEAD(self):
        self.do_GET()


class Hub(Plain):
    """The folder is the repository me/pets. `refusals` has a status and headers, by a part of the path."""

    def do_GET(self):
        url = urlparse(self.path)
        path = unquote(url.path)
        root = Path(self.directory)
        for part, (status, headers) in self.server.refusals.items():
            if part in path:
                return self.answer(status, b"{}", headers)
        if "/me/pets" not in path:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/resolve/main/" in path:
            return self.answer_range((root / path.partition("/resolve/main/")[2]).read_bytes())
        if "/tree/main" not in path:
            return self.answer(200, b'{"id": "me/pets", "sha": "abc123"}')
        folder = root / path.partition("/tree/main")[2].strip("/")
        entries = [
            {"type": "file" if each.is_file() else "directory", "oid": "0", "size": each.stat().st_size}
            | {"path": each.relative_to(root).as_posix()}
            for each in folder.glob("**/*" if "recursive=true" in url.query.lower() else "*")
        ]
        return self.answer(200, json.dumps(entries).encode())


@contextmanager
def serving(handler, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        server.sent_bytes = 0
        server.refusals = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
