from pathlib import Path

import jsonschema_rs
import pytest

SAMPLE = Path(__file__).with_name("sample.py")
UNSENDABLE = {
    "nan": "nan is not a JSON number",
    "key": "not a string",
    "surrogate": "lone surrogate",
    "nested surrogate": "lone surrogate",
    "bytes": "bytes value is not JSON",
    "object": "object value is not JSON",
    "cycle": "contains itself",
}
TYPED = {"point": {"x": 1, "color": "red"}, "span": {"start": "2020-01-02"}, "path": "a/b"}


@pytest.fixture(
    scope="module",
    params=["mcp-handshake", "mcp-stateless", "mcp.msgpack-handshake", "mcp.msgpack-stateless"],
)
def client(request, launch_shared):
    subprotocol, era = request.param.split("-")
    return launch_shared(SAMPLE, subprotocol=subprotocol, stateless=era == "stateless")


def test_any_json_value_comes_back_as_it_is(client):
    for value in (
        None,
        True,
        0,
        1.0,
        "",
        "1",
        "é\0",
        [],
        {},
        {"result": 1},
        [{"a": [None]}],
        "x" * 2_000_000,
    ):
        returned = client.value("echo", value=value)
        assert (returned, type(returned)) == (value, type(value))


def test_integers_past_64_bits_are_unchanged(launch):
    assert launch(SAMPLE, subprotocol="mcp").value("add", a=2**80) == 2**80 + 1


def test_only_json_clients_get_a_text_copy(client):
    assert client.call("add", a=2)["content"] == ([] if client.binary else [{"type": "text", "text": "3"}])


def test_listing_comes_from_the_hints_and_the_docstring(client):
    assert client.tools()["add"] == {
        "name": "add",
        "description": "Add two numbers.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first, on two lines."},
                "b": {"type": "integer", "description": "The second.", "default": 1},
            },
            "required": ["a"],
            "additionalProperties": False,
        },
        "outputSchema": {
            "type": "object",
            "properties": {"result": {"type": "integer"}},
            "required": ["result"],
        },
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
        "_meta": {"warmline/policy": {"effect": "pure"}, "warmline/wrapped": True},
    }


def test_text_blocks_and_unhinted_results_have_no_output_schema(client):
    tools = client.tools()
    assert not any("outputSchema" in tools[name] for name in ("fail", "picture", "echo"))


def test_arguments_and_results_fit_the_published_schemas(client):
    tools = client.tools()
    for name, arguments in [("typed", TYPED), *(("either", {"value": v}) for v in ({"a": 1}, "a", None))]:
        jsonschema_rs.validate(tools[name]["inputSchema"], arguments)
        jsonschema_rs.validate(
            tools[name]["outputSchema"], client.call(name, **arguments)["structuredContent"]
        )


def test_arguments_arrive_in_the_hinted_types(client):
    assert client.value("typed", **TYPED, size=2) == {"x": 3, "color": "red"}


def test_bad_argument_is_named(client):
    assert "$.a" in client.failure("add", a="1")
    assert "`a`" in client.failure("add")
    assert "$.size" in client.failure("typed", **TYPED, size=0)
    assert "$.path" in client.failure("typed", **TYPED | {"path": 1})
    assert "Did you mean 'size'?" in client.failure("typed", **TYPED, sise=1)
    assert client.ask("tools/call", name="add", arguments=[1])["isError"]


def test_unknown_tool_is_a_protocol_error(client):
    error = client.reply(client.start("addd"))["error"]
    assert error["code"] == -32602 and "Did you mean 'add'?" in error["message"]


@pytest.mark.parametrize("tool", ["fail", "fail_async"])
def test_exception_fails_only_its_call(client, tool):
    assert client.failure(tool, how="bug") == "KeyError: 'k'"
    assert client.failure(tool, how="meant") == "No such user."
    assert client.failure(tool, how="exit") == "SystemExit: 3"


def test_stray_cancellation_inside_a_tool_is_still_answered(client):
    assert "CancelledError" in client.failure("fail_async", how="cancelled")


def test_value_that_would_be_altered_fails_a_read_but_never_a_write(client):
    for kind, cause in UNSENDABLE.items():
        assert cause in client.failure("unsendable_read", kind=kind)
        assert cause in client.value("unsendable_write", kind=kind)
        assert cause in client.value("unsendable_idempotent", kind=kind)


def test_64_sync_calls_run_at_once(client):
    requests = [client.start("meet") for _ in range(64)]
    assert sorted(map(client.value_of, requests)) == list(range(64))


def test_each_of_many_calls_gets_its_own_answer(client):
    for start in range(0, 1000, 100):
        requests = [client.start("add", a=n) for n in range(start, start + 100)]
        assert list(map(client.value_of, requests)) == list(range(start + 1, start + 101))


@pytest.mark.parametrize("tool", ["count", "count_async"])
def test_context_gives_the_key_and_sends_progress_before_the_result(client, tool):
    assert client.tools()[tool]["inputSchema"]["properties"] == {}
    assert client.value(tool) is None
    assert client.value_of(client.start(tool, {"progressToken": 7, "warmline/key": "k"})) == "k"
    assert [notice["params"] for notice in client.notices] == [
        {"progress": 1, "total": 2, "message": "half", "progressToken": 7},
        {"progress": 2, "progressToken": 7},
    ]
    client.notices.clear()


def test_cancelled_sync_call_is_told_and_answers_when_it_is_over(client, tmp_path):
    request = client.start("hold", {"progressToken": 1}, until=str(tmp_path / "never"))
    client.notice()
    client.cancel(request)
    assert client.value_of(request) == "cancelled"


def test_content_blocks_can_hold_an_image(client):
    assert client.call("picture")["content"] == [
        {"type": "text", "text": "A dot."},
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
    ]


def test_tool_added_while_running_is_announced(client):
    if client.meta:
        client.send("subscriptions/listen", notifications={"toolsListChanged": True})
        client.notice()
    client.value("grow", name="fresh")
    assert client.notice()["method"] == "notifications/tools/list_changed"
    assert client.value("fresh") == "new"
