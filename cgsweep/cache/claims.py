"""A lock across machines, made of files in the storage, since S3 has no locks.

Each process writes a claim and lists the claims. It holds the lock if it sees no other live one,
and otherwise withdraws and tries again. A holder that dies stops renewing, and its claim expires.
"""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from cgsweep.core.errors import UnavailableError
from cgsweep.system.storage import Storage
from cgsweep.system.threads import repeating

LAPSE_SECONDS = 30.0


@contextmanager
def claimed(storage: Storage, key: str, wait: bool) -> Iterator[None]:
    own = f"{key}.{uuid.uuid4().hex}"
    while not _take(storage, key, own):
        if not wait:
            raise Timeout(key)
        time.sleep(random.SystemRandom().uniform(0.2, 1))
    try:
        with repeating(lambda: storage.write(f"locks/{own}", b"held"), LAPSE_SECONDS / 6):
            yield
    finally:
        with suppress(UnavailableError):
            storage.delete(f"locks/{own}")


def _take(storage: Storage, key: str, own: str) -> bool:
    storage.write(f"locks/{own}", b"held")
    claims = storage.files("locks")
    if own not in claims:  # This process stalled for so long that another deleted its claim.
        return False
    now = claims.pop(own).changed_at
    for name, claim in claims.items():
        if now - claim.changed_at > LAPSE_SECONDS:
            storage.delete(f"locks/{name}")
        elif name.startswith(f"{key}."):
            storage.delete(f"locks/{own}")
            return False
    return True
