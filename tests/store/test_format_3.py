"""Format 3 had no tags, hid the keys of questions, and had no index of them."""

from warmline.base import values
from warmline.config.settings import Retention
from warmline.dispatch.question_records import QuestionRecord
from warmline.dispatch.questions import Questions
from warmline.store.base import Commit, Partition
from warmline.store.sqlite import SqliteStore, changes, database, names, schema
from warmline.store.tags import Tag

SESSION = Partition("session", "team", "chat")


async def test_its_sessions_and_questions_are_found_by_the_new_indexes(path, monkeypatch):
    asked = [
        QuestionRecord(f"q_{n:04}", "approval", "accepted", "shop.pay", str(n), 1, 2, session=f"s{n % 2}")
        for n in range(600)
    ]
    with monkeypatch.context() as earlier:
        for module in (schema, database):
            earlier.setattr(module, "MIGRATIONS", schema.MIGRATIONS[:3])
        earlier.setattr(names, "_PLAIN_GROUPS", ("assembly/",))
        earlier.setattr(changes, "set_tags", lambda *_: None)
        store = await SqliteStore.open(path)
        await store.commit(Commit(SESSION, {"head": b'{"owner": "ann"}'}))
        records = {f"question/{question.id}": values.encode(question) for question in asked}
        await store.commit(Commit(Partition("questions", "team", "all"), records))
        await store.close()

    store = await SqliteStore.open(path)
    questions = Questions(store, Retention)
    try:
        [entry] = await store.partitions("session", "team", tag=Tag("owner", "ann"), limit=9)
        assert entry.partition == SESSION
        assert await questions.get("team", "q_0007") == asked[7]
        await questions.erase_session("team", "s0")
        assert [each async for each in questions.with_status("team", "accepted")] == asked[1::2]
    finally:
        await questions.close()
        await store.close()
