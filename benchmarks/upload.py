"""What an upload to CGSWEEP_STORAGE costs: python -m benchmarks.upload FILE."""

import json
import os
import sys
import time
from pathlib import Path

import pyarrow as pa

from cgsweep.system.storage import Storage


def main(file: Path) -> None:
    storage, started = Storage(os.environ["CGSWEEP_STORAGE"]), time.monotonic()
    storage.upload(file, "benchmark/upload")
    seconds, buffered = time.monotonic() - started, pa.default_memory_pool().max_memory()
    stored = storage.files("benchmark")["upload"].size
    storage.delete_folder("benchmark")
    print(json.dumps({"bytes": stored, "most_buffered_bytes": buffered, "seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
