"""Long work in threads takes turns, and nothing waits for ever on one that does not."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from warmline.base import pieces, turns, values
from warmline.base.turns import give_way, taking_turns
from warmline.context.extractive import prose
from warmline.daemon.threads import NamespaceThreads
from warmline.text import tokens, words

ROWS = [{"id": n, "note": "x" * 100} for n in range(5000)]


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Every `give_way` ends a slice, and no turn lapses."""
    monkeypatch.setattr(turns, "FREE_SECONDS", 0)
    monkeypatch.setattr(turns, "SLICE_SECONDS", 0)
    monkeypatch.setattr(turns, "LAPSE_SECONDS", 30)


@pytest.fixture
def threads():
    with NamespaceThreads() as threads:
        yield threads


@contextmanager
def turn_held():
    taken, released = threading.Event(), threading.Event()

    def hold():
        give_way()
        taken.set()
        released.wait()

    with ThreadPoolExecutor(1) as other:
        other.submit(taking_turns, hold)
        taken.wait()
        try:
            yield
        finally:
            released.set()


def test_one_works_at_a_time_and_each_goes_behind_the_others(threads):
    inside, order = [], []
    together = threading.Barrier(4)

    def work(name):
        together.wait()
        while len(set(order)) < 4 or order.count(name) < 5:
            give_way()
            inside.append(name)
            time.sleep(0.001)
            assert inside == [name]
            order.append(inside.pop())
        return name

    assert list(threads.map(work, "abcd")) == list("abcd")


@pytest.mark.parametrize(
    "work",
    [
        partial(tokens.estimate, "Some words."),
        partial(words.split, "Some words."),
        partial(prose.sentences, "Some words."),
        partial(prose.codes, "ORD-123"),
        partial(pieces.encode, ROWS),
        partial(pieces.decode, values.encode(ROWS)),
    ],
    ids=lambda work: work.func.__name__,
)
def test_work_on_text_waits_for_its_turn_in_a_thread_and_never_on_the_loop(threads, work):
    with turn_held():
        expected = work()
        waiting = threads.submit(work)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
    assert waiting.result(10) == expected


def test_short_work_needs_no_turn(threads, monkeypatch):
    with turn_held():
        monkeypatch.setattr(turns, "FREE_SECONDS", 30)
        assert threads.submit(tokens.estimate, "Hello").result(10) == tokens.estimate("Hello")


def test_turn_lapses_if_its_holder_never_gives_way(threads, monkeypatch):
    monkeypatch.setattr(turns, "LAPSE_SECONDS", 0.01)
    with turn_held():
        assert threads.submit(tokens.estimate, "Hello").result(10) == tokens.estimate("Hello")


def test_work_that_fails_ends_its_turn(threads):
    def fail():
        give_way()
        raise ValueError("wrong")

    with pytest.raises(ValueError, match="wrong"):
        threads.submit(fail).result(10)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(taking_turns, partial(tokens.estimate, "Hello")).result(10) > 0
