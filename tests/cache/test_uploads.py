"""Uploads to a server on loopback that speaks S3's multipart upload, and is slow to take parts."""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

MEGABYTE = 2**20
UPLOAD = """
import pathlib, sys
from cgsweep.system.storage import Storage

def peak():
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

Storage("s3://lab").write("empty", b"")
before = peak()
Storage("s3://lab").upload(pathlib.Path(sys.argv[1]), "large")
print(peak() - before)
"""


class SlowBucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        if self.path.startswith("/lab/large") and not self.server.parts:
            time.sleep(3)  # Meanwhile, a client that does not wait reads on.
        if size := self.read_body():
            self.server.parts.append(size)
        self.answer("")

    def do_POST(self):
        self.read_body()
        kind = "Initiate" if self.path.endswith("uploads") else "Complete"
        tag = f"{kind}MultipartUploadResult"
        self.answer(f"<{tag}><UploadId>1</UploadId></{tag}>")

    def read_body(self):
        """Return the number of the file's bytes in the request."""
        if length := self.headers["Content-Length"]:
            self.rfile.read(int(length))
        else:
            while size := int(self.rfile.readline(), 16):
                self.rfile.read(size + 2)
            self.rfile.readline()
        return int(self.headers["x-amz-decoded-content-length"] or length)

    def answer(self, body):
        self.send_response(200)
        self.send_header("ETag", "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
def test_an_upload_holds_a_bounded_part_of_its_file_in_memory(tmp_path):
    file = tmp_path / "large"
    file.touch()
    os.truncate(file, 300 * MEGABYTE)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowBucket) as server:
        server.parts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        command = [sys.executable, "-c", UPLOAD, file]
        printed = subprocess.check_output(command, env=os.environ | variables, timeout=200)
        server.shutdown()
    assert sum(server.parts) == 300 * MEGABYTE
    assert json.loads(printed) < 150 * MEGABYTE
