"""What an upload to CGSWEEP_STORAGE costs: python -m benchmarks.upload FILE."""

import json
import os
import resource
import sys
import time
from pathlib import Path

from cgsweep.system.storage import Storage


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(file: Path) -> None:
    storage = Storage(os.environ["CGSWEEP_STORAGE"])
    storage.write("benchmark/first", b"The libraries are loaded now.")
    before, started = peak_bytes(), time.monotonic()
    storage.upload(file, "benchmark/upload")
    seconds, buffered = time.monotonic() - started, peak_bytes() - before
    stored = storage.files("benchmark")["upload"].size
    storage.delete_folder("benchmark")
    print(json.dumps({"bytes": stored, "extra_memory_bytes": buffered, "seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
