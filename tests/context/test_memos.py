"""An assembly that reuses the work of the last one is, byte for byte, what a rebuild would give."""

import json
import random
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.context.test_thinking import POLICY, Chat
from tests.providers import FORMATS, histories
from tests.sessions.test_formats_properties import stored
from warmline.context import view
from warmline.context.loading import CACHED_SESSIONS, CACHED_TOKENS
from warmline.context.memos import AssemblyMemos
from warmline.sessions import formats
from warmline.sessions.formats import cache_marks
from warmline.sessions.formats.prefixes import PrefixDigests
from warmline.sessions.message import Media, Message, Text

LAYOUTS = (
    view.HistoryLayout(),
    view.HistoryLayout(upto=3, kept=(0,), milestones=(view.MilestoneSummary(0, 3, "So far."),)),
    view.HistoryLayout(previews={"1:0": "In short."}, thinking_from=4),
)


def is_plain(format, raw):
    has_media = any(isinstance(part, Media) for part in formats.parse(format, raw).all_parts)
    return not has_media and not re.search("ephemeral|cachePoint", json.dumps(raw))


@st.composite
def growing(draw, format):
    """A history. No start is reused past media or a cache mark, so these come late, if at all."""
    raws = draw(histories(format, 20))
    plain_until = draw(st.integers(len(raws) // 2, len(raws)))
    return stored((format, raw) for n, raw in enumerate(raws) if n >= plain_until or is_plain(format, raw))


def written(request, format, digests):
    found = [request.system, request.messages, request.left_out, request.pending]
    if format in ("anthropic", "bedrock"):
        digests.read([], request.system, request.messages)
        marked = cache_marks.add(request, format, [], "The tail.", "")
        found += [digests.whole(), digests.before_thinking(), marked.system, marked.messages]
    return json.dumps(found)


@pytest.mark.parametrize("source", FORMATS)
@settings(max_examples=25)
@given(data=st.data(), dice=st.randoms(use_true_random=False))
def test_view_and_request_are_those_of_a_rebuild_however_the_history_grows(source, data, dice):
    history = data.draw(growing(source))
    for format in {source, data.draw(st.sampled_from(FORMATS))}:
        views = view.ViewMemo()
        requests = formats.RequestMemo()
        digests = PrefixDigests()
        layout = LAYOUTS[0]
        system = None
        for length in range(len(history) + 1):
            if dice.randrange(10) == 9:
                layout = dice.choice(LAYOUTS)
                system = formats.parse_system("openai", dice.choice(["Be brief.", POLICY]))
            shown = views.arrange(layout, history[:length])
            assert shown == view.arrange(layout, history[:length])
            messages = [*(each.message for each in shown), Message("user", (Text("The tail."),))]
            reused = requests.request(messages, format, system)
            rebuilt = formats.request(messages, format, system)
            assert written(reused, format, digests) == written(rebuilt, format, PrefixDigests())


@pytest.mark.parametrize("format", FORMATS)
def test_only_the_last_exchange_is_written_anew(format):
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}."} for n in range(11)]
    history = stored(("openai", turn) for turn in turns)
    memo = formats.RequestMemo()
    before = memo.request(history[:9], format, None).messages
    after = memo.request(history, format, None).messages
    assert [old is new for old, new in zip(before, after, strict=False)] == [True] * 7 + [False] * 2


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
def test_whatever_happens_to_a_session_its_assembly_is_that_of_a_rebuild(shared_line, format, seed):
    dice = random.Random(seed)
    chat = Chat(shared_line, format)
    chat.say("Where is my order?", system=POLICY)
    erased = []
    cards = []
    for n in range(24):
        event = dice.choice(["set", "set", "erase", "say", "system", "transient", *["nothing"] * 4])
        options = {"cache": True}
        if event == "set":
            cards.append(f"card-{n}-4111")
            chat.ask("state.set", key="card", value=cards[-1])
        elif event == "erase" and cards:
            chat.ask("state.delete", key="card")
            erased += cards
            cards = []
        elif event == "say":
            chat.say()
        elif event == "system":
            chat.say(system=f"{POLICY} It is day {n}.")
        elif event == "transient":
            options["transient"] = [f"It is {n} o'clock."]
        chat.model.thinks = dice.random() < 0.8
        rebuilt = chat.fork(f"fork{n}").assemble(**options)
        request = chat.step(calls=dice.choice([1, 1, 9]), **options)
        recorded = chat.ask("context.get", assembly=request["assembly"])
        for field in request.keys() - {"assembly"}:
            assert json.dumps(request[field]) == json.dumps(rebuilt[field]) == json.dumps(recorded[field])
        assert not any(card in json.dumps(request) for card in erased)


async def test_memos_are_bounded_and_go_with_their_session_or_its_view():
    memos = AssemblyMemos()

    def loaded(uid, version=1):
        return SimpleNamespace(session=SimpleNamespace(uid=uid), version=version, messages=[])

    def keep(uid, tokens=1):
        memo = memos.take(loaded(uid), "openai")
        memos.put_back(loaded(uid).session, memo, tokens)
        return memo

    first = keep("first")
    assert keep("first") is first
    for n in range(CACHED_SESSIONS):
        keep(str(n))
    assert keep("first") is not first

    first = keep("first")
    keep("large", CACHED_TOKENS)
    assert keep("first") is not first

    first = keep("first")
    await memos.forget(loaded("first").session)
    assert keep("first") is not first

    first = keep("first")
    assert memos.take(loaded("first", version=2), "openai") is not first
