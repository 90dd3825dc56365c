"""The names and the format of the arrays that are stored with a sweep."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Arrays = Mapping[str, "np.ndarray"]
TEST_ROWS = "test_rows"
"""The name of the attachment that holds the test rows' `labels`, `domains` and `ood`."""
COST = "cost"
"""The name of the attachment that holds a `Cost` as `json`, and the array `cold_by_trial`."""
TEST_ROWS_SHOWN = "test_rows_shown-"
"""With a selection's number, the attachment that holds the time `at` which they were shown."""


def assessment_name(selection: int) -> str:
    """Return the name of the attachment that holds a selection's `Assessment`."""
    return f"assessment-{selection}"


def pack(arrays: Mapping[str, Any]) -> bytes:
    import numpy as np

    blob = io.BytesIO()
    np.savez_compressed(blob, allow_pickle=False, **arrays)
    return blob.getvalue()


def unpack(blob: bytes) -> Arrays:
    """Read named arrays in NumPy's format, refusing pickles."""
    import numpy as np

    with np.load(io.BytesIO(blob), allow_pickle=False) as archive:
        return dict(archive)
