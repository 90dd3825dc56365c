"""MultiNLI (Williams et al., 2018), with the splits and the negation flag of Sagawa et al. (2020).

Their table has no text. Its index counts the lines of the release's three files, in order.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from cgsweep.core.errors import InputError
from cgsweep.core.files import reading
from cgsweep.data import Attribute, Defaults, Request, Rows, Texts
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._files import RESTORE, MetadataTable
from cgsweep.data.sets._groups import BINARY, NUMBERED_SPLITS, group_rows

CLASSES = ("contradiction", "entailment", "neutral")
NEGATION = Attribute("negation", ("no_negation", "negation"))
PARTS = tuple(f"multinli_1.0_{part}.jsonl" for part in ("train", "dev_matched", "dev_mismatched"))
FIELDS = ("sentence1", "sentence2", "gold_label")
TABLE = "metadata_random.csv"
TEXT_URL = "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip"
TABLE_URL = (
    "https://raw.githubusercontent.com/kohpangwei/group_DRO/master/"
    f"dataset_metadata/multinli/{TABLE}"
)


class MultiNLI(PublishedSource):
    """Sentence pairs that entail, contradict or do neither, with and without a negation."""

    follows_paper = True
    release = Release(
        name="multinli",
        folders=("multinli_1.0", "multinli"),
        required=(*PARTS, TABLE),
        by_hand=f"Unpack {TEXT_URL} and put {TABLE_URL} beside its files.",
        remotes=(RemoteFile(TEXT_URL, provides=PARTS), RemoteFile(TABLE_URL, provides=(TABLE,))),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        # pandas calls a first column with no name `Unnamed: 0`.
        columns = ["Unnamed: 0", "gold_label", "sentence2_has_negation", "split"]
        table = MetadataTable(folder / TABLE, columns)
        lines = table.whole_numbers("Unnamed: 0")
        labels = table.codes("gold_label", {str(code): code for code in range(len(CLASSES))})
        pairs = pa.concat_tables(_read_pairs(folder / part) for part in PARTS)
        if lines.max() >= len(pairs):
            raise InputError(
                f"{table.path} refers to pair {lines.max() + 1:,}, but the files beside it hold "
                f"{len(pairs):,}. Unpack {TEXT_URL} again."
            )
        pairs = pairs.take(lines)
        differs = pairs["gold_label"].to_numpy() != np.array(CLASSES)[labels]
        if differs.any():
            raise InputError(
                f"{table.path} and the files beside it disagree on the labels of "
                f"{differs.sum():,} pairs, so their lines do not match. Unpack {TEXT_URL} again."
            )
        return group_rows(
            request,
            Texts(pairs["sentence1"].to_pylist(), pairs["sentence2"].to_pylist()),
            classes=CLASSES,
            labels=labels,
            attributes={NEGATION: table.codes("sentence2_has_negation", BINARY)},
            splits=table.codes("split", NUMBERED_SPLITS),
            defaults=Defaults(backbone="bert", max_tokens=128),
        )


def _read_pairs(path: Path) -> pa.Table:
    # Most of each line is parse trees, which the schema skips.
    options = arrow_json.ParseOptions(
        explicit_schema=pa.schema(dict.fromkeys(FIELDS, pa.string())),
        unexpected_field_behavior="ignore",
    )
    with reading(path, RESTORE):
        pairs = arrow_json.read_json(path, parse_options=options)
    if lacking := [field for field in FIELDS if pairs[field].null_count]:
        raise InputError(f"A line of {path} lacks {lacking[0]!r}. {RESTORE}")
    return pairs
