"""A table is read as it was written, or the user is told about its encoding."""

import pytest

from cgsweep.core.errors import InputError
from tests.data.samples import load, notes, reviews, write_csv


def write_table(folder, word, encoding):
    """Write a mostly ASCII table whose first text is `word`."""
    rows = reviews("ab", "xy", 3)
    rows[0]["text"] = word
    table = write_csv(folder / "t.csv", rows)
    table.write_bytes(table.read_bytes().decode().encode(encoding))
    return table


def messages(table):
    try:
        return notes(load(table))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("word", ["café", "この本は面白い", "😀 → ★★☆", "Ã©", "charset=cp1252 é"])
def test_utf_8_is_read_without_a_note(tmp_path, word, encoding):
    dataset = load(write_table(tmp_path, word, encoding))
    assert dataset.inputs.read(0) == word
    assert "encoding" not in notes(dataset)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["cafés", "Größe", "don’t", "niño", "smørrebrød"])
def test_other_detected_encodings_are_named_in_a_note(tmp_path, word, encoding):
    dataset = load(write_table(tmp_path, word, encoding))
    assert dataset.inputs.read(0) == word
    assert f"was read as {encoding}," in notes(dataset)
    assert "--data encoding=NAME" in notes(dataset)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("猫", "shift_jis"), ("壊れた、高い", "shift_jis"), ("很好", "gbk"), ("кошка", "cp1251")],
)
def test_an_undetected_encoding_is_never_silent_and_can_be_named(tmp_path, word, encoding):
    table = write_table(tmp_path, word, encoding)
    assert "--data encoding=NAME" in messages(table)
    assert load(table, encoding=encoding).inputs.read(0) == word


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["plain", "café"])
def test_utf_16_without_a_byte_order_mark_must_be_named(tmp_path, word, encoding):
    table = write_table(tmp_path, word, encoding)
    with pytest.raises(InputError, match=r"NUL byte.*--data encoding=NAME"):
        load(table)
    assert load(table, encoding=encoding).inputs.read(0) == word


@pytest.mark.parametrize("stray", [b"\xe9", b"\x81"])
def test_a_stray_byte_in_utf_8_is_never_silent_and_can_be_located(tmp_path, stray):
    table = write_table(tmp_path, "café", "utf-8")
    table.write_bytes(table.read_bytes().replace(b"a x 2", b"a x " + stray))
    assert "--data encoding=NAME" in messages(table)
    assert "is not text in UTF-8" in messages(table) or "cafÃ©" in messages(table)
    with pytest.raises(InputError, match=f"line 4: the byte {stray.hex()} is not valid utf-8"):
        load(table, encoding="utf-8")


def test_a_garbled_header_is_explained_by_the_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes(
        "text,domain,id,source,year,метка\na,b,c,d,e,f\n".encode("cp1251")
    )
    with pytest.raises(InputError, match=r"read as cp1252.*no column 'метка'"):
        load(tmp_path / "t.csv", label="метка")


def test_a_named_encoding_skips_the_byte_order_mark(tmp_path):
    table = write_table(tmp_path, "café", "utf-8-sig")
    assert load(table, encoding="UTF-8").fingerprint == load(table).fingerprint


@pytest.mark.parametrize("name", ["klingon", "hex", "a\0b"])
def test_an_unknown_encoding_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="Unknown encoding"):
        load(write_table(tmp_path, "café", "utf-8"), encoding=name)


def test_a_cell_list_that_is_not_utf_8_is_named(tmp_path, caplog):
    table = write_csv(tmp_path / "t.csv", reviews(["café", "bar"]))
    (tmp_path / "cells.csv").write_bytes("domain,class\ncafé,cat\n".encode("cp1252"))
    assert load(table, "cells.csv").fingerprint == load(table, "café:cat").fingerprint
    assert "cells.csv was read as cp1252" in caplog.text
