"""`context.transcript`: every stored message in one shape, with what the model saw of it."""

from base64 import b64encode

import pytest

from tests.chat import answer, asks, says, turns, user

FAILURE = "Error (tool_error): out of stock"
EXCHANGES = {
    "openai": [asks(("c1", "charge", {"n": 1})), answer("c1", FAILURE)],
    "responses": [
        {"type": "function_call", "call_id": "c1", "name": "charge", "arguments": '{"n":1}'},
        {"type": "function_call_output", "call_id": "c1", "output": FAILURE},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "charge", "input": {"n": 1}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": FAILURE, "is_error": True}],
        },
    ],
    "bedrock": [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c1", "name": "charge", "input": {"n": 1}}}],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "c1", "content": [{"text": FAILURE}], "status": "error"}}
            ],
        },
    ],
}
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"}


def append(line, messages, **params):
    line.ask("sessions.append", session="s", messages=messages, **params)


def transcript(line, **params):
    return line.ask("context.transcript", session="s", **params)


@pytest.mark.parametrize("format", EXCHANGES)
def test_result_is_the_tools_and_names_its_call_on_another_page(shared_line, format):
    append(shared_line, EXCHANGES[format][:1], format=format)
    [call] = transcript(shared_line)["messages"]
    assert call["parts"] == [{"kind": "call", "id": "c1", "name": "charge", "text": '{"n":1}'}]
    assert call["unanswered"] == ["c1"]
    append(shared_line, EXCHANGES[format][1:], format=format)
    [result] = transcript(shared_line, offset=1)["messages"]
    assert result["role"] == "tool"
    assert "seen" not in result
    parts = [{"kind": "text", "text": FAILURE}]
    assert result["parts"] == [
        {"kind": "result", "id": "c1", "name": "charge", "answers": 0, "error": True, "parts": parts}
    ]


def test_reused_id_names_the_call_that_it_answers_and_a_stray_result_none(shared_line):
    first = [asks(("c", "one", {})), answer("c", "Errors: 0")]
    append(shared_line, [*first, asks(("c", "two", {})), answer("c", "ok"), answer("c", "again")])
    results = [each["parts"][0] for each in transcript(shared_line)["messages"] if each["role"] == "tool"]
    assert [(each.get("name"), each["error"]) for each in results] == [
        ("one", False),
        ("two", False),
        (None, False),
    ]


def test_blocks_of_any_kind_are_shown_with_those_that_the_request_lacked(shared_line):
    source = {"type": "base64", "media_type": "text/plain", "data": b64encode(b"notes").decode()}
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    messages = [
        {"role": "user", "content": [{"type": "document", "source": source}]},
        {"role": "assistant", "content": [THINKING, {"type": "text", "text": "Yes."}]},
        user("Go on."),
        {"role": "assistant", "content": [search]},
    ]
    append(shared_line, messages, format="anthropic")
    shared_line.ask("context.assemble", session="s", format="openai")
    document, thought, _, searched = transcript(shared_line)["messages"]
    assert document["parts"] == [{"kind": "document", "mime": "text/plain", "bytes": 5, "text": "notes"}]
    assert thought["parts"][0] == {"kind": "thinking", "text": "Let me see."}
    assert (thought["seen"], thought["why"]) == ("part", ["thinking was left out: openai has no such block"])
    assert (searched["seen"], searched["parts"][0]["type"]) == ("none", "server_tool_use")


def test_each_message_is_seen_as_the_request_had_it(shared_line):
    append(shared_line, turns(0, 30, rows=60), system="Be brief.")
    made = shared_line.ask("context.assemble", session="s", budget=2500)
    append(shared_line, [says("Later.")], system="Be kind.")
    read = transcript(shared_line, limit=1000)
    sent = [message.get("content") for message in made["messages"]]
    assert {message["seen"] for message in read["messages"]} == {"whole", "part", "summary", "none"}
    for message in read["messages"]:
        [part] = message["parts"]
        if part["kind"] != "call":
            assert (part.get("parts", [part])[0]["text"] in sent) == (message["seen"] == "whole")
        assert bool(message["why"]) == (message["seen"] != "whole")
        if message["seen"] == "part":
            assert message["instead"][0]["text"] in sent
    assert read["messages"][1]["why"][0].startswith("a summary stands for messages")
    assert read["messages"][-1]["why"] == ["it was appended after this assembly"]
    quoted = [each for each in read["messages"] if "quotes these words" in str(each["why"])]
    assert quoted
    assert all(each["parts"][0]["text"] in str(read["assembly"]["summaries"]) for each in quoted)
    assert read["system"]["seen"] == "none"
    assert read["assembly"]["tokens"] == made["tokens"]
    assert read["assembly"]["summaries"][0]["text"] in sent


def test_summarised_message_that_was_recalled_is_seen_in_part(shared_line):
    append(shared_line, [user("Hello."), says("The zebra is called Zed."), *turns(0, 30)])
    shared_line.ask("context.assemble", session="s", budget=2500, recall="zebra")
    recalled = transcript(shared_line)["messages"][1]
    assert (recalled["seen"], recalled["why"][1]) == ("part", "a recall brought it back as a note")
    assert "called Zed" in recalled["instead"][0]["text"]


@pytest.mark.parametrize("change", [{"system": "Be kind."}, {"budget": 1300}])
def test_signed_thinking_is_seen_only_while_claude_is_sent_it(shared_line, change):
    thought = {"role": "assistant", "content": [THINKING, {"type": "text", "text": "Yes."}]}
    append(shared_line, turns(0, 20, rows=1), system="Be brief.")
    append(shared_line, [user("Well?")])
    shared_line.ask("context.assemble", session="s", format="anthropic")
    append(shared_line, [thought, user("Go on.")], format="anthropic")
    shared_line.ask("context.assemble", session="s", format="anthropic")
    assert transcript(shared_line)["messages"][-2]["seen"] == "whole"
    append(shared_line, [], system=change.get("system"))
    made = shared_line.ask(
        "context.assemble", session="s", format="anthropic", budget=change.get("budget", 9000)
    )
    assert "Let me see." not in str(made["messages"])
    stale = transcript(shared_line)["messages"][-2]
    assert (stale["seen"], len(stale["why"])) == ("part", 1)


def test_pruned_result_is_seen_in_part_only_by_later_assemblies(shared_line):
    append(shared_line, turns(0, 1))
    before = shared_line.ask("context.assemble", session="s")["assembly"]
    shared_line.ask("sessions.prune", session="s", call_id="c", select="order")
    shared_line.ask("context.assemble", session="s")
    pruned = transcript(shared_line)["messages"][2]
    assert (pruned["seen"], pruned["why"]) == ("part", ["sessions.prune kept only a part of the result"])
    assert pruned["instead"][0]["text"].startswith("ORD-00000")
    assert transcript(shared_line, assembly=before)["messages"][2]["seen"] == "whole"


def test_long_text_says_that_it_is_cut_and_a_page_where_it_ends(shared_line):
    append(shared_line, [user("abcdef"), says("ok")])
    read = transcript(shared_line, limit=1, max_chars=3)
    assert read["messages"][0]["parts"] == [{"kind": "text", "text": "abc", "chars": 6}]
    assert (read["length"], read["next"]) == (2, 1)


def test_erased_memory_and_hidden_state_are_not_in_an_assemblys_lines(shared_line):
    append(shared_line, [user("Hello.")])
    shared_line.ask("state.set", key="pin", value="kept back", hidden=True)
    shared_line.ask("memory.store", items=[{"id": "m", "text": "Ann likes tea"}])
    shared_line.ask("context.assemble", session="s", recall="tea")
    assert "likes tea" in str(transcript(shared_line, limit=0))
    shared_line.ask("memory.forget", ids=["m"])
    lines = str(transcript(shared_line, limit=0)["assembly"]["lines"])
    assert "it is hidden" in lines
    assert "likes tea" not in lines
    assert "kept back" not in lines
