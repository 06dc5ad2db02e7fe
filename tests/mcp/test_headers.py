import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mcp.shared import inbound

from warmline.mcp import headers, protocol
from warmline.rpc.peer import RemoteError


def marked(kind, name):
    return {"type": kind, "x-mcp-header": name}


SCHEMA = {
    "properties": {"text": marked("string", "Text"), "in": {"properties": {"n": marked("integer", "N")}}}
}


def call(name="tool", **args):
    return {"name": name, "arguments": args, "_meta": {protocol.VERSION: protocol.STATELESS_VERSION}}


def check(lines, params):
    def lines_of(name):
        return [text for given, text in lines.items() if given.lower() == name and text is not None]

    headers.check(lines_of, "tools/call", params, headers.mirrored_args(SCHEMA))


@given(st.text(), st.none() | st.text(), st.none() | st.integers())
@example("=?base64?QQ==?=", " padded", 0)
def test_mirrored_headers_pass_our_check_and_the_official_one(name, text, number):
    params = call(name, text=text, **{"in": {"n": number}})
    mirrored = headers.mirror("tools/call", params, SCHEMA)
    check(mirrored, params)
    assert inbound.validate_mcp_param_headers(SCHEMA, params["arguments"], mirrored) is None
    assert inbound.decode_header_value(mirrored["Mcp-Name"]) == name


@pytest.mark.parametrize(
    "change",
    [
        {"Mcp-Name": "other"},
        {"mcp-name": "tool"},
        {"Mcp-Method": None},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"Mcp-Param-Text": "=?base64?YQ?="},
        {"Mcp-Param-N": "1"},
    ],
)
def test_header_that_disagrees_with_the_body_is_refused(change):
    lines = headers.mirror("tools/call", call(text="a"), SCHEMA) | change
    with pytest.raises(RemoteError) as caught:
        check(lines, call(text="a"))
    assert caught.value.error["code"] == headers.MISMATCH


@pytest.mark.parametrize(
    "properties",
    [
        {"a": marked("number", "A")},
        {"a": marked("string", "not a token")},
        {"a": marked("string", "A"), "b": marked("string", "a")},
        {"a": {"items": marked("string", "A")}},
    ],
)
def test_annotation_that_cannot_be_mirrored_is_a_flaw(properties):
    assert headers.flaw({"properties": properties})
