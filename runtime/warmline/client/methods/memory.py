"""The methods under `client.memory`, and what they return. Unknown fields are ignored."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any, TypeAlias

from msgspec import Struct, field

from warmline.base.values import Json, Object
from warmline.client.methods.group import Link, MethodGroup, method
from warmline.client.methods.state import Source
from warmline.client.request import ClientRequest, as_list, given
from warmline.client.results import read

TimeLike: TypeAlias = datetime | date | float | str
Item: TypeAlias = str | Mapping[str, Any]


class MemoryItem(Struct, frozen=True, kw_only=True):
    """A fact or, by its `kind`, the message at `index` of a session. Only a recalled one has a `score`.

    A message's `speaker` is `user`, `assistant` or `tool`. Its `source` is `inferred` for the assistant, and
    otherwise `explicit`.
    """

    id: str
    text: str
    kind: str = "fact"
    score: float | None = None
    entity: str | None = None
    key: str | None = None
    session: str | None = None
    owner: str | None = None
    index: int | None = None
    speaker: str | None = None
    at: float | None = None
    source: str = "explicit"
    expires: float | None = None
    current: bool = True
    """False for a value that has been replaced, is outranked by a better source, or does not hold yet."""


class Recall(Struct, frozen=True, kw_only=True):
    """The best matches, best first. `reason` says why the `mode` is `lexical` and not `hybrid`."""

    mode: str
    items: list[MemoryItem]
    reason: str | None = None


class Relation(Struct, frozen=True, kw_only=True):
    """A triple. `forget` takes its `id`."""

    id: str
    subject: str
    relation: str
    object: str
    owner: str | None = None


class Entity(Struct, frozen=True, kw_only=True):
    """What is known of an entity. `attributes` has the text that holds for each key."""

    entity: str
    attributes: dict[str, str]
    observations: list[MemoryItem]
    relations: list[Relation]
    history: list[MemoryItem] = field(default_factory=list)


class MemoryMethods(MethodGroup[Link]):
    """The long-term memory of this client's namespace."""

    @method
    def store(
        self, items: Item | Iterable[Item], *, wait: bool | float | str = False
    ) -> ClientRequest[list[str]]:
        """Store one item or several, all or none, and return their ids once they are durable.

        An item is a text, or a dict of `text` and any of `id`, `entity`, `key`, `session`, `speaker`, `at`,
        `ttl`, `source` and `owner`. The same `entity` and `key` corrects a fact of the same owner. `wait`
        also waits for the vectors.

        A time may be a `datetime`. An invalid item is named by its `index`. Items of one `session` are
        neighbours, which helps recall. A value dated in the future replaces nothing until then. An `id` is
        unique in the namespace: to store it with another owner raises `Conflict`, unless it had none.
        """
        if isinstance(items, (str, Mapping)):
            items = [items]
        params = {"items": [_item(item) for item in items], "wait": wait}
        return ClientRequest("memory.store", params, lambda result: read(list[str], result["ids"]))

    @method
    def recall(
        self,
        query: str,
        *,
        limit: int | None = None,
        entity: str | None = None,
        session: str | None = None,
        owner: str | None = None,
        as_of: TimeLike | None = None,
        sources: Source | Sequence[Source] | None = None,
    ) -> ClientRequest[Recall]:
        """The facts, and the messages of sessions, that best match plain words.

        An item must share a word with the query, be near it in meaning, or stand within two places of such an
        item in its session. Near is a cosine of 0.25 or more, which suits the default model; one whose
        cosines run higher lets more through. Chinese, Japanese, Korean and Thai match by pairs of letters.
        Words such as "the" count only in a query that has no others.

        Of copies, the one with the best source is given. Copies have the same text, `kind`, `owner`,
        `entity`, `key` and `speaker`. With `owner`, only what that owner has is searched.
        """
        filters = given(entity=entity, session=session, as_of=_encode_time(as_of), sources=as_list(sources))
        return ClientRequest(
            "memory.recall", given(query=query, limit=limit, owner=owner) | filters, partial(read, Recall)
        )

    @method
    def relate(
        self, subject: str, relation: str, object: str, *, owner: str | None = None
    ) -> ClientRequest[str]:
        """Store a triple, once however often it is given, and return its id."""
        params = {"subject": subject, "relation": relation, "object": object} | given(owner=owner)
        return ClientRequest("memory.relate", params, lambda result: str(result["id"]))

    @method
    def entity(
        self,
        entity: str,
        *,
        owner: str | None = None,
        history: bool = False,
        as_of: TimeLike | None = None,
        sources: Source | Sequence[Source] | None = None,
    ) -> ClientRequest[Entity]:
        """All that is known of it, which may be nothing. `history` adds every value of its keys.

        Where several owners have a value for a key and no `owner` is named, `attributes` has the latest.
        """
        params = given(entity=entity, history=history, as_of=_encode_time(as_of), sources=as_list(sources))
        params |= given(owner=owner)
        whole: Object = {
            "entity": entity,
            "attributes": {},
            "observations": [],
            "relations": [],
            "history": [],
        }

        def parse(result: Json) -> Entity | ClientRequest[Entity]:
            whole["attributes"] |= result["attributes"]
            for name in ("observations", "relations", "history"):
                whole[name] += result.get(name, ())
            if result.get("next") is None:
                return read(Entity, whole)
            return ClientRequest("memory.entity", params | {"offset": result["next"]}, parse)

        return ClientRequest("memory.entity", params, parse)

    @method
    def forget(
        self, ids: str | Iterable[str] | None = None, *, entity: str | None = None, owner: str | None = None
    ) -> ClientRequest[int]:
        """Erase facts and the values that they replaced, or all of an entity. Returns how many went.

        `owner` alone erases that owner's facts, sessions and logged calls. Otherwise it spares others' facts.
        """
        params = given(ids=as_list(ids), entity=entity, owner=owner)
        return ClientRequest("memory.forget", params, lambda result: int(result["forgotten"]))

    @method
    def list(self, *, owner: str | None = None) -> ClientRequest[list[MemoryItem]]:
        """Every fact, or one owner's, in the order of storing. Those that do not hold are not `current`."""
        params = given(owner=owner, standing=True)
        facts: list[MemoryItem] = []

        def parse(result: Json) -> list[MemoryItem] | ClientRequest[list[MemoryItem]]:
            for item in result["items"]:
                facts.append(read(MemoryItem, item | {"current": item["standing"] == "current"}))
            if result.get("next") is None:
                return facts
            return ClientRequest("memory.list", params | {"offset": result["next"]}, parse)

        return ClientRequest("memory.list", params, parse)


def _item(item: Item) -> Json:
    """With an id, so that a resend is safe. What is no item goes as it is, for the daemon to explain."""
    fields = {"text": item} if isinstance(item, str) else item
    if not isinstance(fields, Mapping):
        return fields
    sent = {name: _encode_time(value) for name, value in fields.items()}
    if fields.get("id") is None and "relation" not in fields:
        sent["id"] = f"mem_{os.urandom(10).hex()}"
    return sent


def _encode_time(value: Json) -> Json:
    """A naive `datetime` is local time, as it is everywhere in Python."""
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, date):
        return value.isoformat()
    return value
