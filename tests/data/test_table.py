import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cgsweep.core.errors import InputError
from cgsweep.data import limits
from cgsweep.data.readers import formats
from cgsweep.data.readers.table import TableSource
from tests.data.samples import load, notes, request_for, reviews, write_csv

HEADER = "text,label,domain\n"
PLAIN = HEADER + "one,NA,café\ntwo,007,café\n"


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        write_csv(path, rows, "\t" if path.suffix == ".tsv" else ",")
    return path


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = TableSource().read(request_for(path))
    labels = [rows.classes[label] for label in rows.labels]
    return list(rows.inputs.texts), labels, rows.attributes[0].values


@pytest.mark.parametrize("suffix", [".tsv", ".jsonl", ".parquet"])
def test_every_format_gives_the_same_data_set(tmp_path, suffix):
    rows = reviews(["=SUM(1)", "<b>水</b>"], [0, 1])
    rows[0]["text"] = 'She said, "no".\n\tTwice; \x0c\u2028 really.'
    dataset = load(write(tmp_path / f"t{suffix}", rows))
    assert dataset.fingerprint == load(write(tmp_path / "t.csv", rows)).fingerprint
    assert dataset.inputs.read(0) == rows[0]["text"]
    assert dataset.classes == ("0", "1")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(PLAIN.encode("utf-8-sig"), id="mark"),
        pytest.param(PLAIN.encode("utf-16"), id="utf-16"),
        pytest.param(PLAIN.encode("utf-32"), id="utf-32"),
        pytest.param(PLAIN.encode("cp1252"), id="windows"),
        pytest.param(PLAIN.replace("\n", "\r"), id="carriage returns"),
        pytest.param("sep=;\r\n" + PLAIN.replace(",", ";"), id="semicolons"),
        pytest.param(PLAIN.replace(",", " , "), id="padding"),
        pytest.param(PLAIN.replace("\n", ",,\n"), id="trailing commas"),
        pytest.param("My reviews, by label\n\n" + PLAIN + ",,\n\n# end\n", id="title and blanks"),
        pytest.param(PLAIN.replace("two", HEADER + "two"), id="header again"),
        pytest.param(PLAIN.replace(HEADER, "Text,LABEL,Domain\n"), id="header case"),
        pytest.param(PLAIN.replace("é", "e\u0301", 1), id="decomposed accent"),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content):
    assert read(tmp_path / "t.csv", content) == (["one", "two"], ["NA", "007"], ("café",))


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    content = 'text\tlabel\tdomain\n"open\ta\td\nmiddle\tb\td\nclose"\ta\td\n"a ""b"""\tb\td\n'
    assert read(tmp_path / "t.tsv", content)[0] == ['"open', "middle", 'close"', 'a "b"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", HEADER, "has no rows"),
        ("t.csv", "text,label,domian\na,b,c\n", "no column 'domain'.*--data domain=domian"),
        ("t.csv", "text,labels,domain\na,b,c\n", "Did you mean 'labels'"),
        ("t.csv", "body,label,domain\na,b,c\n", "no column path, text or embedding"),
        ("t.csv", "path,text,label,domain\na,b,c,d\n", "--data path=path or --data text=text"),
        ("t.csv", "text,label,label,domain\na,b,c,d\n", "two columns named 'label'"),
        ("t.csv", HEADER + '"a\nb",c,d\n,e,f\n', "line 4: 'text' is empty"),
        ("t.csv", HEADER + "a,#N/A,c\n", "line 2: 'label' is the spreadsheet error"),
        ("t.csv", HEADER + "well, yes,a,b\n", "line 2.*Put quotes around"),
        ("t.csv", HEADER + "a,b,c\nTotal: 1\n", "line 3.*remove the line"),
        ("t.csv", HEADER + 'a,b,c\n"d,e,f\ng,h,i\n', "line 3: a quoted value"),
        ("t.csv", "text,label,domain,split\na,b,c,x\n", "line 2: 'split' is 'x'"),
        ("t.csv", "text,label,domain,split\na,b,c,test\n", "No row .* train"),
        ("t.csv", "PK\3\4\0\0sheet", "NUL byte"),
        ("t.xlsx", "PK", "save it as CSV"),
        ("t.parquet", "PAR1", "Cannot read .* as Parquet"),
        ("t.json", '[{"text": "a"}]', "line 1.*is not an object"),
        ("t.jsonl", '{"text": "a"}\n{"text": \n', "line 2.*not valid JSON"),
        ("t.jsonl", '{"label": 1, "label": 2}', "a key appears twice"),
        ("t.jsonl", '{"text": "a", "label": [1], "domain": 2}', "must be one text or number"),
        ("t.jsonl", '{"text": "a", "label": NaN, "domain": 2}', "No row .* has a 'label'"),
        pytest.param("t.jsonl", "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("typo", "message"),
    [("CAT", "'CAT' and 'cat'"), ("n/a", "value is missing"), ("cta", "check their spelling")],
)
def test_a_typo_in_a_label_is_pointed_out(tmp_path, typo, message):
    rows = reviews()
    rows[0]["label"] = typo
    assert message in notes(load(write(tmp_path / "t.csv", rows)))


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["0", "1", "01"], "'01' and '1'"),
        (["0", "1", "1.0"], "'1' and '1.0'"),
        (["0", "1", "-1"], "'-1' counts as a value"),
    ],
)
def test_a_number_that_makes_an_extra_class_is_pointed_out(tmp_path, classes, message):
    assert message in notes(load(write(tmp_path / "t.csv", reviews(classes=classes))))


def test_minus_one_and_one_are_ordinary_classes(tmp_path):
    assert "'-1'" not in notes(load(write(tmp_path / "t.csv", reviews(classes=["-1", "1"]))))


def test_options_name_other_columns(tmp_path):
    rows = [
        {"a": row["text"], "b": "so", "y": row["label"], "site": row["domain"], "odd": at % 2}
        | {"fold": row["split"], "id": at}
        for at, row in enumerate(reviews(splits=("train", "Train", "dev", "test")))
    ]
    table = write(tmp_path / "t.jsonl", rows)
    options = {"text": "a,b", "label": "y", "domain": ["site", "odd"]}
    dataset = load(table, **options, split="fold")
    assert dataset.inputs.read(0) == ("art bird 0", "so")
    assert dataset.domains[:2] == ("art+0", "art+1")
    assert dataset.splits[:4].tolist() == [1, 1, 2, 4]
    assert "Columns not used: id." in dataset.notes
    with pytest.raises(InputError, match=r"option 'lable'\. Did you mean 'label'"):
        load(table, lable="y")


def test_image_paths_start_at_the_table(photos, tmp_path):
    rows = [
        {"path": "\\".join(parts), "label": parts[1], "domain": parts[0]}
        for parts in (file.parts[-3:] for file in sorted(photos.rglob("*.png")))
    ]
    expected = load(photos).fingerprint
    assert load(write(photos / "t.csv", rows)).fingerprint == expected
    outside = write(tmp_path / "t.csv", rows)
    assert load(outside, image_root="photos").fingerprint == expected
    with pytest.raises(InputError, match="120 of the 120 images"):
        load(outside)


MATRIX = np.arange(360, dtype=np.float32).reshape(120, 3)
LABELS = [{"label": row["label"], "domain": row["domain"]} for row in reviews()]


def embedded(vectors):
    return [row | {"embedding": vector} for row, vector in zip(LABELS, vectors, strict=True)]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_embeddings_in_a_column(tmp_path, suffix):
    dataset = load(write(tmp_path / f"t{suffix}", embedded(MATRIX.tolist())))
    assert dataset.inputs.vectors.dtype == np.float32
    assert np.array_equal(dataset.inputs.vectors, MATRIX)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("bad", [[1.0], None, [], [1.0, None, 2.0], [1.0, 2.0, 1e300]])
def test_a_bad_embedding_is_located(tmp_path, suffix, bad):
    vectors = MATRIX.tolist()
    vectors[6] = bad
    with pytest.raises(InputError, match=r"(line|row) 7: "):
        load(write(tmp_path / f"t{suffix}", embedded(vectors)))


def test_embeddings_in_a_file(tmp_path):
    table = write(tmp_path / "t.csv", LABELS)
    np.save(tmp_path / "t.npy", np.asfortranarray(MATRIX, np.float64))
    np.savez_compressed(tmp_path / "other.npz", embeddings=MATRIX, ids=np.arange(120))
    assert np.array_equal(load(table).inputs.vectors, MATRIX)
    assert load(table, embedding_file="other.npz").fingerprint == load(table).fingerprint


@pytest.mark.parametrize(
    ("array", "message"),
    [(MATRIX.astype(object), "pickle is never loaded"), (MATRIX[1:], "has 120 rows")],
)
def test_a_wrong_array_is_refused(tmp_path, array, message):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "t.csv", LABELS))


def test_too_many_groups_are_refused(tmp_path):
    rows = [{"text": "a", "label": number, "domain": number} for number in range(1001)]
    with pytest.raises(InputError, match="1,002,001 groups, and the limit is 1,000,000"):
        load(write(tmp_path / "t.csv", rows))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_too_many_rows_are_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="more than 100 rows"):
        load(write(tmp_path / f"t{suffix}", reviews()))


def test_too_large_a_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.delattr(formats, "decode_file")
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="the limit"):
        load(tmp_path / "t.csv")


fuzzed = settings(
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
values = st.recursive(scalars | st.just("\ud800"), lambda inner: st.lists(inner, max_size=3))


def assert_loads_or_is_explained(table):
    try:
        dataset = load(table)
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert len(dataset.inputs) == len(dataset.labels) == len(dataset.splits)
        assert dataset.fingerprint


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet", "e.npy", "e.npz"])
@fuzzed
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=4))
def test_damage_gives_only_input_errors(tmp_path, name, edits):
    file = table = tmp_path / name
    if name.startswith("t"):
        content = write(file, reviews("ab", "xy", 3)).read_bytes()
    else:
        table = write(tmp_path / "e.csv", LABELS[::5])
        buffer = io.BytesIO()
        (np.save if name == "e.npy" else np.savez_compressed)(buffer, MATRIX[::5, :1])
        content = buffer.getvalue()
    for position, removed, inserted in edits:
        at = int(position * len(content))
        content = content[:at] + inserted + content[at + removed :]
    file.write_bytes(content)
    assert_loads_or_is_explained(table)


@fuzzed
@given(st.lists(st.sampled_from(['"', ",", "\t", ";", "\n", "\r", " ", "#", "a", "b", HEADER])))
def test_any_punctuation_gives_only_input_errors(tmp_path, pieces):
    (tmp_path / "t.csv").write_text("".join(pieces) + HEADER + "".join(pieces), newline="")
    assert_loads_or_is_explained(tmp_path / "t.csv")


@pytest.mark.parametrize("kind", ["text", "path", "embedding"])
@fuzzed
@given(st.dictionaries(st.sampled_from(["input", "label", "domain", "split"]), values, max_size=2))
def test_any_json_value_gives_only_input_errors(tmp_path, kind, changes):
    rows = [
        row | {kind: [at] if kind == "embedding" else f"{at}.png"}
        for at, row in enumerate(LABELS[::5])
    ]
    rows[0] |= {kind if key == "input" else key: value for key, value in changes.items()}
    assert_loads_or_is_explained(write(tmp_path / "t.jsonl", rows))
