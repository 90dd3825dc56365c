"""Packs named arrays into one blob, in NumPy's compressed format and without pickles."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Arrays = Mapping[str, "np.ndarray"]


def pack(arrays: Mapping[str, Any]) -> bytes:
    import numpy as np

    blob = io.BytesIO()
    np.savez_compressed(blob, allow_pickle=False, **arrays)
    return blob.getvalue()


def unpack(blob: bytes) -> Arrays:
    import numpy as np

    with np.load(io.BytesIO(blob), allow_pickle=False) as archive:
        return dict(archive)
