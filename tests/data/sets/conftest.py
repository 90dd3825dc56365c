import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest
import requests

from cgsweep.data.dataset import Dataset
from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request
from tests.miniatures import MINIATURES, OPTIONS


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch: pytest.MonkeyPatch) -> None:
    """A publisher's real address is never tried."""
    get = requests.get

    def guarded(url: str, **options: Any) -> requests.Response:
        if not url.startswith("http://127.0.0.1:"):
            pytest.fail(f"The test tried to download {url}")
        return get(url, **options)

    monkeypatch.setattr(requests, "get", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def root(tmp_path: Path) -> Path:
    """An empty data root."""
    folder = tmp_path / "data"
    folder.mkdir()
    return folder


@pytest.fixture
def load(root: Path, tmp_path: Path) -> Callable[..., Dataset]:
    """Loads from `root` as it is. Keywords are fields of the request."""

    def load(name: str, **fields: Any) -> Dataset:
        fields = {"data_root": root, "options": OPTIONS.get(name, {}), **fields}
        return load_dataset(Request(name, index_folder=tmp_path / "index", base=tmp_path, **fields))

    return load


@pytest.fixture
def miniature(root: Path, load: Callable[..., Dataset]) -> Callable[..., Dataset]:
    """Writes a miniature into `root`, and loads it."""

    def miniature(name: str, **fields: Any) -> Dataset:
        MINIATURES[name](root)
        return load(name, **fields)

    return miniature


@dataclass
class Host:
    """What the test's own file server holds, and how it misbehaves."""

    address: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    content_type: str = "application/octet-stream"
    ranges: bool = True
    hang_up_after: int | None = None
    asked: list[tuple[str, str | None]] = field(default_factory=list)
    """Each request's file and Range header."""

    def serve(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return f"{self.address}/{name}"


@pytest.fixture
def host() -> Iterator[Host]:
    host = Host()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            name, wanted = self.path[1:], self.headers["Range"]
            host.asked.append((name, wanted))
            if name not in host.files:
                return self.send_error(503)
            content = host.files[name]
            etag = f'"{hash(content)}"'
            resumed = host.ranges and wanted and self.headers.get("If-Range", etag) == etag
            start = int(wanted.removeprefix("bytes=").rstrip("-")) if resumed else 0
            if start >= len(content):
                return self.send_error(416)
            self.send_response(206 if resumed else 200)
            if resumed:
                self.send_header(
                    "Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}"
                )
            self.send_header("ETag", etag)
            self.send_header("Content-Type", host.content_type)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:][: host.hang_up_after])
            return None

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        host.address = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield host
        server.shutdown()
        thread.join()
