"""Ends what an embedded Ray leaves behind, since some of its agents outlive a killed driver.

As a script, it waits until the driver's end of its standard input closes, by exit or by a kill.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def scratch_folder(token: str) -> Path:
    # Ray adds about 62 bytes to this for its sockets, whose paths may have 103.
    return Path("/tmp") / f"cgs-{token[:12]}"


def clean_up(token: str, session: int | None = None) -> None:
    """Kill the processes in the driver's session or with its scratch folder, and delete that."""
    folder = scratch_folder(token)
    if session is None and not folder.exists():
        return
    killed = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid not in (session, os.getpid()) and (
                os.getsid(process.pid) == session
                or any(f"={folder}/session_" in word for word in process.cmdline())
            ):
                process.kill()
                killed.append(process)
    psutil.wait_procs(killed, timeout=0.3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    clean_up(sys.argv[1], int(sys.argv[2]))
