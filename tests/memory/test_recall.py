import shutil

import pytest

from tests.harness import until
from tests.remembering import LEXICAL, recall, say, store, traces


@pytest.mark.parametrize("query", ["a/b", "C++", "NOT", '"', "NEAR(", "text:*", "", "\0"])
def test_query_is_plain_text(wl, query):
    notes = {"a/b": "the a/b test", "C++": "likes C++", "NOT": "do NOT enter"}
    store(wl, *notes.values())
    assert recall(wl, query)[:1] == ([notes[query]] if query in notes else [])


def test_short_word_is_found_in_text_without_spaces(wl):
    store(wl, "我下个月要去北京出差", "彼は大阪に住んでいます")
    assert recall(wl, "北京") == ["我下个月要去北京出差"]


def test_items_say_what_they_are_and_the_answer_why_it_is_lexical(wl):
    fields = {"id": "f", "text": "likes tea", "entity": "ann", "key": "drink", "speaker": "bob", "at": 5}
    store(wl, fields)
    say(wl, "s", "hello", "more tea please")
    answer = wl.ask("memory.recall", query="tea")
    assert (answer["mode"], "memory.embeddings" in answer["reason"]) == ("lexical", True)
    items = {item["text"]: item for item in answer["items"]}
    assert items["likes tea"].items() >= (fields | {"kind": "fact", "source": "explicit"}).items()
    message = items["more tea please"]
    assert message.items() >= {"kind": "message", "session": "s", "index": 1, "speaker": "user"}.items()
    assert wl.ask("results.get", handle=message["id"])["value"][0]["text"] == "more tea please"
    assert recall(wl, "tea", entity="ann") == ["likes tea"]
    assert "likes tea" not in recall(wl, "tea", session="s")


def test_message_is_found_by_the_next_recall_and_once_despite_forks(wl):
    for n in range(5):
        say(wl, f"s{n}", f"word{n}")
        assert recall(wl, f"word{n}") == [f"word{n}"]
    wl.ask("sessions.fork", session="s0", into="copy")
    assert recall(wl, "word0") == ["word0"]
    wl.ask("sessions.delete", session="s0")
    assert [item["session"] for item in wl.ask("memory.recall", query="word0")["items"]] == ["copy"]


def test_system_prompts_and_the_bulk_of_results_are_not_recalled(wl):
    say(wl, "s", "confidential rules", role="system")
    result = {"role": "tool", "tool_call_id": "1", "content": "opening " + "filler " * 500 + "closing"}
    wl.ask("sessions.append", session="s", messages=[result])
    assert recall(wl, "confidential closing") == []
    [item] = wl.ask("memory.recall", query="opening")["items"]
    assert (item["speaker"], len(item["text"]) < 1100) == ("tool", True)


def test_recall_does_not_echo_its_own_results(wl):
    store(wl, {"id": "x", "text": "likes tea"})
    function = {"name": "recall_semantic_context", "arguments": '{"query": "tea"}'}
    asks = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    wl.ask("sessions.append", session="s", messages=[asks])
    assert "likes tea" in str(wl.ask("sessions.run_tools", session="s"))
    wl.ask("memory.forget", ids=["x"])
    assert recall(wl, "tea") == []


def test_deleting_a_session_erases_it_from_the_index_and_from_assemblies(shared, wl):
    for session in ("qzname", "other"):
        wl.ask("sessions.append", session=session, owner="ann", messages=[])
    say(wl, "qzname", "qzsaid")
    assert "qzsaid" in str(wl.ask("context.assemble", session="other", recall="qzsaid")["messages"])
    wl.ask("sessions.delete", session="qzname")
    assert traces(shared, "qzsaid") + traces(shared, "qzname") == []
    say(wl, "qzname", "another life")
    assert recall(wl, "qzsaid life") == ["another life"]


def test_daemon_that_never_uses_memory_has_no_index(daemon):
    running = daemon({})
    wl = running.start()
    say(wl, "s", "hello")
    wl.ask("context.assemble", session="s")
    wl.ask("context.explain", session="s", text="absent")
    wl.ask("sessions.delete", session="s")
    assert not (running.state_dir / "index").exists()


def test_index_catches_up_after_a_restart_or_its_loss_and_mends_a_missed_erasure(daemon, tmp_path):
    running = daemon(LEXICAL)
    wl, index, stale = running.start(), running.state_dir / "index", tmp_path / "stale"
    store(wl, "a kept fact", {"id": "doomed", "text": "qzfact"})
    say(wl, "doomed", "qzsaid")
    assert len(recall(wl, "qzfact qzsaid")) == 2
    running.stop()
    shutil.move(index, stale)

    wl = running.start()
    assert len(recall(wl, "qzfact qzsaid")) == 2
    wl.ask("memory.forget", ids=["doomed"])
    wl.ask("sessions.delete", session="doomed")
    say(wl, "later", "a kept message")
    running.kill()
    shutil.rmtree(index)
    shutil.move(stale, index)  # As if the daemon had died before it told the index.

    logged = len(running.log())
    wl = running.start()
    until(lambda: any(entry.get("dropped") for entry in running.log()[logged:]))
    assert traces(running, "qzfact") + traces(running, "qzsaid") == []
    assert sorted(recall(wl, "kept qzfact qzsaid")) == ["a kept fact", "a kept message"]


def test_index_of_another_store_is_not_trusted(daemon, tmp_path):
    first = daemon(LEXICAL)
    store(first.start(), "apples", "pears")
    first.stop()
    (folder := tmp_path / "second").mkdir()
    second = daemon(LEXICAL, folder)
    store(second.start(), "plums", "figs", "dates")
    second.stop()
    shutil.copytree(first.state_dir / "index", second.state_dir / "index", dirs_exist_ok=True)
    assert recall(second.start(), "apples plums") == ["plums"]


def test_store_that_waits_is_found_by_meaning(daemon):
    wl = daemon({"memory": {"embeddings": "auto"}}).start()
    texts = [*(f"Invoice {n} is overdue" for n in range(20)), "Ann adopted a puppy"]
    wl.ask("memory.store", items=[{"text": text} for text in texts], wait=True)
    answer = wl.ask("memory.recall", query="who has a dog?")
    assert (answer["mode"], answer.get("reason"), answer["items"][0]["text"]) == ("hybrid", None, texts[-1])


def test_copies_take_one_place_however_many_there_are(wl):
    other = "The staging database must never be wiped, since finance reads its ledger tables."
    copies = ["The staging database is Postgres.", "the staging  database is postgres"] * 1100
    store(wl, other, "The staging database is Postgres!")
    store(wl, *({"text": text, "source": "inferred"} for text in copies))
    items = wl.ask("memory.recall", query="staging database")["items"]
    assert [item["text"] for item in items] == ["The staging database is Postgres!", other]
    for n in range(12):
        say(wl, f"s{n}", "Is staging up?")
    assert len(recall(wl, "staging")) == 3


def test_one_text_is_no_copy_if_it_is_of_or_by_someone_else(wl):
    labels = [{"entity": "ann"}, {"entity": "bo"}, {"speaker": "cy"}, {"entity": "ann", "key": "drink"}]
    store(wl, *({"text": "likes tea"} | each for each in labels))
    store(wl, "tea at -5", "tea at 5")
    assert len(recall(wl, "tea")) == 6


def test_one_text_is_no_copy_if_it_has_another_owner(wl):
    store(wl, *({"text": "likes tea", "owner": owner} for owner in "abcde" * 2))
    items = wl.ask("memory.recall", query="tea")["items"]
    assert sorted(item["owner"] for item in items) == list("abcde")


def test_forgetting_a_copy_leaves_the_others(wl):
    ids = store(wl, *["likes tea"] * 5)
    wl.ask("memory.forget", ids=ids[1:])
    assert [item["id"] for item in wl.ask("memory.recall", query="tea")["items"]] == ids[:1]
