"""Small benchmark trees, and a loopback server to download them from."""

import hashlib
import json
import threading
import urllib.request
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lightning_tta.data import splits


def plant(folder, paths):
    """Files that each hold their own path, so that a test can tell which one a row leads to."""
    for path in paths:
        file = Path(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(path)


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def pin_split(monkeypatch, benchmark, test, val=(), **changes):
    """Make these rows the benchmark's standard split, and return the file's content as CoOp saves it."""
    saved = json.dumps({"train": [], "val": val, "test": test}, indent=4, separators=(",", ": ")).encode()
    monkeypatch.setattr(benchmark, "split_file", replace(benchmark.split_file, checksum=sha256(saved), **changes))
    return saved


def stay_local(monkeypatch, tmp_path):
    """Give the test its own cache, and fail it at any request that is not to loopback."""
    urlopen = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def guarded(request, **options):
        assert request.full_url.startswith("http://127.0.0.1:"), request.full_url
        return urlopen(request, **options)

    monkeypatch.setattr(urllib.request, "urlopen", guarded)
    monkeypatch.setattr(splits, "user_cache_path", lambda _: tmp_path / "cache")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.requests.append((self.path[1:], wanted))
        content = server.files.get(self.path[1:])
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted and server.resumes else 0
        if content is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        server.before_sending(self.path[1:])
        self.wfile.write(content[start : server.cut_at])

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut_at, server.resumes = {}, [], None, True
        server.before_sending, server.url = lambda _: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
