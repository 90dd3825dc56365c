"""Labels, splits, domains and groups as users write them, in text tables and in Parquet."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cgsweep.core.errors import InputError
from cgsweep.data import Split
from cgsweep.data.readers import formats
from cgsweep.data.readers.table import TableSource
from tests.data.samples import CLASSES, DOMAINS, load, notes, request_for, reviews, write_csv


@pytest.fixture
def read(tmp_path):
    def call(rows, revision=2, **options):
        table = rows if hasattr(rows, "suffix") else write_csv(tmp_path / "t.csv", rows)
        return TableSource.parse(options).read(request_for(table, revision=revision))

    return call


def without(column, rows):
    return [{name: value for name, value in row.items() if name != column} for row in rows]


def write_parquet(path, rows, **class_names):
    features = {
        name: {"names": names, "_type": "ClassLabel"} for name, names in class_names.items()
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path)
    return path


@pytest.mark.parametrize(
    ("classes", "marker", "options"),
    [
        (["a", "b"], "", {}),
        (["a", "b"], "-1", {}),
        (["0", "1", "2"], "-1.0", {}),
        (["0", "1"], "-1", {"unlabelled": "-1"}),
        (["a", "b"], "?", {"unlabelled": "?"}),
    ],
)
def test_unlabelled_rows_are_left_out_and_counted(read, classes, marker, options):
    rows = read(reviews(classes=[marker, *classes]), **options)
    assert rows.classes == tuple(classes)
    assert [text.split()[1] for text in rows.inputs.texts] == [classes[x] for x in rows.labels]
    assert rows.positions[0] == 10
    assert "are left out: 30 (line 2, 3, 4 and 27 more)" in notes(rows)


@pytest.mark.parametrize(
    ("classes", "options"),
    [(["-1", "-2", "0", "1", "2"], {}), (["-1", "0", "1", "2"], {"unlabelled": "none"})],
)
def test_minus_one_can_be_a_class(read, classes, options):
    assert read(reviews(classes=classes), **options).classes == tuple(classes)


def test_minus_one_beside_zero_and_one_is_missing_if_training_lacks_it(read):
    rows = reviews(classes=["0", "1"], splits=("train", "val"))
    rows.append({"text": "hidden", "label": "-1", "domain": "art", "split": "test"})
    assert read(rows).classes == ("0", "1")
    assert "--data unlabelled=-1" in notes(read(reviews(classes=["-1", "0", "1"])))


def test_spellings_of_one_number_are_one_class(read):
    rows = read(reviews(classes=["0", "1", "01", "1.0", "1.5", "1.50"]))
    assert rows.classes == ("0", "1", "1.5", "1.50")
    assert np.bincount(rows.labels).tolist() == [30, 90, 30, 30]
    assert "'01' and '1' and '1.0'" in notes(rows)


def test_a_stored_sweep_keeps_every_label_as_it_was_written(read, tmp_path):
    written = ("-1", "0", "01", "1", "2")
    assert read(reviews(classes=written), revision=1).classes == written
    table = write_parquet(tmp_path / "t.parquet", reviews(classes=[0, 1]), label=["no", "yes"])
    assert read(table, revision=1).classes == ("0", "1")


@pytest.mark.parametrize(("at", "label", "domain"), [(0, "(class)", "(site)"), (120, "120", "")])
def test_a_row_of_units_or_totals_is_refused(read, at, label, domain):
    rows = reviews()
    rows.insert(at, {"text": "Total", "label": label, "domain": domain})
    with pytest.raises(InputError, match=f"line {at + 2} looks like a row of units or totals"):
        read(rows)


def test_numbered_splits_are_read_through_a_stated_mapping(read):
    rows = read(reviews(splits=("0", "0.0", "1", "2")))
    assert rows.splits[:4].tolist() == [Split.TRAIN, Split.TRAIN, Split.ID_VAL, Split.ID_TEST]
    assert "0 is read as train, 1 as val and 2 as test" in notes(rows)


def test_two_numbered_splits_must_be_explained(read):
    table = reviews(splits=("1", "0"))
    with pytest.raises(InputError, match="split_values=0:train,1:test"):
        read(table)
    assert read(table, split_values="1:train, 0:test").splits[:2].tolist() == [1, 4]
    with pytest.raises(InputError, match="not '0:tset'"):
        read(table, split_values="1:train,0:tset")


def test_an_empty_domain_is_a_missing_one(read):
    rows = read(reviews(["", "art", "photo"]))
    assert rows.attributes[0].values == ("art", "photo")
    assert rows.attribute_codes[:, 0].tolist() == [-1] * 40 + [0] * 40 + [1] * 40


def test_a_table_without_domains_says_so(read):
    table = [row | {"id": at} for at, row in enumerate(without("domain", reviews()))]
    rows = read(table)
    assert rows.attributes[0].values == () and (rows.attribute_codes == -1).all()
    assert "no row has a domain label" in notes(rows)


@pytest.mark.parametrize("name", ["site", "Domian", "source_domain"])
def test_a_misnamed_domain_column_is_not_taken_for_no_domains(read, name):
    table = [{"text": x["text"], "label": x["label"], name: x["domain"]} for x in reviews()]
    with pytest.raises(InputError, match=f"--data domain={name}.*--data domain=none"):
        read(table)
    assert read(table, domain=name).attributes[0].values == DOMAINS
    assert read(table, domain="none").attributes[0].values == ()
    with pytest.raises(InputError, match="no column 'domain'"):
        read(without(name, table), domain="domain")


def patients(count=120):
    return [row | {"patient": f"P{at // 4:02}"} for at, row in enumerate(reviews()[:count])]


def test_a_group_keeps_its_number_when_rows_are_added(read):
    table = patients()
    table[1]["patient"], table[4]["patient"], table[5]["patient"] = "p00", "", ""
    rows = read(table, group="patient")
    assert len(set(rows.groups[:4])) == 1 and len(set(rows.groups)) == 32
    assert np.array_equal(read(table[40:], group="patient").groups, rows.groups[40:])
    assert "each taken as its own group: 2" in notes(rows)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_unused_columns_that_repeat_are_possible_groups(read, tmp_path, suffix):
    table = [
        row | {"id": at, "odd": at % 2, "weight": at // 4 + 0.5, "tags": [at // 4]}
        for at, row in enumerate(patients())
    ]
    path = tmp_path / f"t{suffix}"
    if suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, table)))
    else:
        write_csv(path, without("tags", table)) if suffix == ".csv" else write_parquet(path, table)
    assert list(read(path).possible_groups) == ["patient"]
    assert np.array_equal(read(path).possible_groups["patient"], read(path, group="patient").groups)
    assert not read(path, group="none").possible_groups


def test_parquets_metadata_names_the_classes(read, tmp_path):
    table = write_parquet(
        tmp_path / "t.parquet",
        reviews([0, 1], [0, 1, -1]),
        label=["positive", "negative"],
        domain=["books", "music"],
    )
    rows = read(table)
    assert [rows.classes[code] for code in rows.labels[::10]] == ["positive", "negative"] * 2
    assert rows.attributes[0].values == ("books", "music")


def embed(photos, form):
    return [
        {"image": form(file), "label": CLASSES.index(file.parts[-2]), "domain": file.parts[-3]}
        for file in sorted(photos.rglob("*.png"))
    ]


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda file: {"bytes": file.read_bytes(), "path": file.name}, id="struct"),
        pytest.param(lambda file: file.read_bytes(), id="bytes"),
        pytest.param(lambda file: {"bytes": None, "path": str(file)}, id="paths"),
    ],
)
def test_images_inside_parquet_are_the_same_data_as_their_files(photos, tmp_path, form):
    table = write_parquet(tmp_path / "t.parquet", embed(photos, form), label=CLASSES)
    dataset, expected = load(table), load(photos)
    assert dataset.fingerprint == expected.fingerprint == load(table).fingerprint
    assert np.array_equal(dataset.inputs.take(np.array([7])).read(0), expected.inputs.read(7))


def test_embedded_images_are_checked_and_mapped_as_files_are(photos, tmp_path):
    def twelve_bit(file):
        content = io.BytesIO()
        Image.fromarray(np.asarray(Image.open(file), np.uint16)[..., 0] * 16).save(content, "PNG")
        return content.getvalue()

    rows = embed(photos, twelve_bit)
    assert load(write_parquet(tmp_path / "t.parquet", rows)).inputs.mapping.range == (0, 4096)
    rows[2]["image"] = b"text"
    with pytest.raises(InputError, match="row 3: it is not an image"):
        load(write_parquet(tmp_path / "t.parquet", rows))


def test_embedded_images_past_the_limit_are_refused(read, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_PARQUET_BYTES", 10_000)
    with pytest.raises(InputError, match="unpack to more than 10,000 bytes"):
        read(write_parquet(tmp_path / "t.parquet", embed(photos, lambda x: x.read_bytes())))


MATRIX = np.arange(480, dtype=np.float32).reshape(120, 4) / 2


def features(*names):
    rows = zip(without("text", reviews()), MATRIX.tolist(), strict=True)
    return [{"id": 7} | dict(zip(names, vector, strict=True)) | row for row, vector in rows]


@pytest.mark.parametrize("write", [write_csv, write_parquet])
@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["f0", "f1", "f2", "f10"], {}),
        (["0", "1", "2", "3"], {}),
        (["x_a", "x_b", "x_c", "x_d"], {"embedding": "x_*"}),
        (["age", "Height", "x", "y"], {"embedding": "age,height,x,y"}),
    ],
)
def test_each_feature_may_have_a_column(read, tmp_path, write, names, options):
    path = tmp_path / ("t.csv" if write is write_csv else "t.parquet")
    rows = read(write(path, features(*names)), **options)
    assert np.array_equal(rows.inputs.vectors, MATRIX) and rows.inputs.columns == tuple(names)
    assert "Columns not used: id." in rows.notes


def test_numbered_features_follow_their_numbers_and_take_typeset_signs(read):
    table = features("f10", "f2", "f1", "f0")
    table[0] |= {"f0": "−２．５"}
    vectors = read(table).inputs.vectors
    assert vectors[0, 0] == -2.5 and np.array_equal(vectors[1:], MATRIX[1:, ::-1])


def test_a_star_never_takes_the_label_as_a_feature(read):
    table = [row | {"label": len(row["label"])} for row in without("id", features(*"abcd"))]
    assert np.array_equal(read(table, embedding="*").inputs.vectors, MATRIX)


@pytest.mark.parametrize("bad", ["", "1,5", "inf"])
def test_a_bad_feature_is_located(read, bad):
    table = features("f0", "f1", "f2", "f3")
    table[5]["f2"] = bad
    with pytest.raises(InputError, match="line 7: "):
        read(table)


def test_a_missing_feature_is_named(read):
    with pytest.raises(InputError, match="no column 'e'"):
        read(features(*"abcd"), embedding="a,b,e")
