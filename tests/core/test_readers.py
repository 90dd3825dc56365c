"""Whatever a spec or a space holds, it is read or refused with an InputError."""

import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cgsweep import InputError, SweepSpec
from cgsweep.core.files import decode_file, parse_yaml
from cgsweep.core.spec import read_space_file
from cgsweep.methods._spaces import user_dimensions
from cgsweep.methods.cfa import CFA

QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)
WORDS = st.sampled_from(
    ["low", "high", "log", "choices", "when", "value", "points", "stage1", "2h"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | WORDS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
NUMBERS = st.integers() | st.floats()
RANGES = st.fixed_dictionaries({"low": NUMBERS, "high": NUMBERS}, optional={"log": st.booleans()})
BASE = {"method": "cfa", "dataset": "digits"}


@QUICK
@given(st.dictionaries(st.sampled_from(list(SweepSpec.model_fields)), VALUES, max_size=2))
def test_a_spec_is_refused_or_survives_being_stored(values):
    try:
        spec = SweepSpec.parse(BASE | values)
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert SweepSpec.parse(json.loads(spec.model_dump_json())) == spec


@QUICK
@given(st.sampled_from(list(CFA.model_fields)), VALUES | RANGES)
def test_a_space_is_refused_or_gives_only_valid_settings(name, written):
    try:
        found = user_dimensions(CFA, SweepSpec.parse(BASE | {"space": {name: written}}))
    except InputError as error:
        assert name in str(error) or "finite" in str(error)
    else:
        for value in found[name].grid():
            CFA.parse({name: value})


YAML_BITS = ["a", ":", " ", "\n", "- ", "[", "]", "{", "}", "&x ", "*x", "!!", "int ", "timestamp "]
YAML_BITS += ["float ", "binary ", "<<", "? ", "1e5", "'", ",", "\t", "---", "\x00", "1_", "%"]


@QUICK
@given(st.lists(st.sampled_from(YAML_BITS), max_size=12).map("".join))
def test_any_text_is_yaml_or_an_input_error(text):
    with suppress(InputError):
        SweepSpec.parse(BASE | {"set": {"lr": parse_yaml(text, "text")}})


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
OVERSIZED = {
    "aliases": LAUGHS,
    "merges": MERGES,
    "a repeated text": f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 30_000}]",
    "a repeated list of texts": f"a: &a [{'x' * 100_000}]\nb: [{'*a, ' * 20_000}]",
    "a loop": "a: &a [*a]",
    "nesting": "a: " + "[" * 100_000,
    "size": "a: " + "x" * 10_000_000,
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_files_are_refused_before_they_are_built(tmp_path, kind):
    (tmp_path / "big.yaml").write_text(OVERSIZED[kind])
    tracemalloc.start()
    try:
        for read in (SweepSpec.from_file, read_space_file):
            with pytest.raises(InputError, match=r"limit|nesting"):
                read(tmp_path / "big.yaml")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_a_deeply_nested_value_from_python_is_refused():
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with pytest.raises(InputError):
        SweepSpec.parse(BASE | {"set": {"lr": nested}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_sweep_file_reads_the_same_however_it_was_saved(tmp_path, encoding, caplog):
    text = "# café\r\nmethod: cfa\r\ndataset: digits\r\nmax-concurrent: 2\r\nset: {lr: 1e-5}\r\n"
    (tmp_path / "sweep.yaml").write_bytes(text.encode(encoding))
    expected = SweepSpec(**BASE, max_concurrent=2, set={"lr": 0.00001})
    assert SweepSpec.from_file(tmp_path / "sweep.yaml") == expected
    assert (f"was read as {encoding}," in caplog.text) == ("utf-8" not in encoding)


# Decoding drops a leading byte order mark and a final Ctrl-Z, and refuses NUL.
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\x1a\ufeff")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@QUICK
@given(text=st.text(CHARACTERS) | st.text("#=-*!?.,;'\"\t\r\n a1éÃ©€★─猫😀"))
@example(text="# ★★★ Reviews ★★★\ntext,label\n")
@example(text="+/v8 looks like the signature of UTF-7")
def test_valid_utf_8_is_always_read_as_utf_8(tmp_path_factory, encoding, text):
    file = tmp_path_factory.getbasetemp() / "any.txt"
    file.write_bytes(text.encode(encoding))
    assert decode_file(file, 10_000) == (text, [])


def test_no_break_spaces_from_a_web_page_are_spaces():
    assert parse_yaml("a:\n\xa0\xa0b:\xa0[1,\xa02]", "text") == {"a": {"b": [1, 2]}}


@pytest.mark.parametrize(
    ("text", "hint"), [("a:\n\tb: 1", "not tabs"), ("```yaml\na: 1\n```", "Markdown")]
)
def test_a_syntax_error_names_its_usual_cause(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_yaml(text, "text")
