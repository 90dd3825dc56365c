"""The largest data that cgsweep takes. Anything larger is refused before it is read."""

from cgsweep.core.errors import InputError

MAX_ROWS = 5_000_000
MAX_GROUPS = 1_000_000
MAX_TABLE_BYTES = 2**30
MAX_PARQUET_BYTES = 2**33
MAX_CELL_LIST_BYTES = 2**26
MAX_EMBEDDING_NUMBERS = 2**31
MAX_IMAGE_BYTES = 2**29
MAX_IMAGE_PIXELS = 120_000_000
MAX_IMAGE_NUMBERS = 2**29
MAX_BANDS = 512


def check_rows(count: int, where: object) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{where} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
