import click
import pytest

from warmline.cli.pairs import read, typed

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def parse(pairs, whole, schema):
    return typed(read(pairs, whole), schema)


def value_of(pair, schema):
    root = {"properties": {"x": schema}, "$defs": {"Name": TEXT, "Loop": {"$ref": "#/$defs/Loop"}}}
    return parse([pair], None, lambda: root)["x"]


@pytest.mark.parametrize(
    ("pair", "schema", "expected"),
    [
        ("x=123", TEXT, "123"),
        ("x=1.10", TEXT, "1.10"),
        ('x="quoted"', TEXT, '"quoted"'),
        ("x=", TEXT, ""),
        ("x=a=b:=c@d", TEXT, "a=b:=c@d"),
        ("x=@someone", TEXT, "@someone"),
        ("x=123", NUMBER, 123),
        ("x=many", NUMBER, "many"),
        ("x=null", {"type": ["string", "null"]}, "null"),
        ("x=true", {"anyOf": [TEXT, {"type": "null"}]}, "true"),
        ('x=["a"]', {"oneOf": [TEXT, {"type": "array"}]}, ["a"]),
        ("x=7", {"allOf": [{"$ref": "#/$defs/Name"}]}, "7"),
        ("x=7", {"$ref": "#/$defs/Loop"}, 7),
        ("x=7", {"enum": ["7", "8"]}, "7"),
        ("x=7", {"enum": [7, "auto"]}, 7),
        ('x={"a": [1]}', True, {"a": [1]}),
        ("x=NaN", {}, "NaN"),
        ("x=007", {}, "007"),
        ("x:=null", TEXT, None),
        ('x:="7"', {}, "7"),
    ],
)
def test_value_takes_the_type_that_the_schema_wants(pair, schema, expected):
    value = value_of(pair, schema)
    assert (value, type(value)) == (expected, type(expected))


def test_schema_is_not_fetched_for_plain_text():
    assert parse(["path=a.txt"], None, pytest.fail) == {"path": "a.txt"}


def test_file_is_exact_text_unless_the_schema_wants_json(tmp_path):
    (file := tmp_path / "a=b").write_bytes(b"[1]\r\n")
    assert value_of(f"x@{file}", TEXT) == value_of(f"x@{file}", {}) == "[1]\r\n"
    assert value_of(f"x@{file}", {"type": "array"}) == [1]


def test_pairs_are_laid_over_the_whole_object():
    assert parse(["b=new", "@type=t"], '{"a": 1, "b": 2}', dict) == {"a": 1, "b": "new", "@type": "t"}


@pytest.mark.parametrize(
    ("pairs", "whole", "complaint"),
    [
        (["README.md"], None, "Write name=value"),
        (["=1"], None, "Write name=value"),
        (["a=1", "a=2"], None, "given twice"),
        (["a:={"], None, "not JSON"),
        (["a:=" + "[" * 100_000], None, "not JSON"),
        (["a@no-such-file"], None, "Cannot read"),
        (["a@-"], "@-", "only one value"),
        (["a=\udcff"], None, "not UTF-8"),
        ([], "[1]", "must be a JSON object"),
    ],
)
def test_bad_arguments_are_bad_usage(pairs, whole, complaint):
    with pytest.raises(click.UsageError, match=complaint):
        parse(pairs, whole, dict)
