"""How memory is written in the store. Every later release must read what this writes. No I/O.

A namespace has one partition. Each fact is one record, and only that holds its content: keys and the log
of changes hold digests, so erasing the record erases the fact. Further records point to it:

    of/ENTITY/key/KEY/SOURCE/AGE/REF    the values of one key; of each source, the freshest first
    of/ENTITY/note/ORDER/REF            an observation
    of/ENTITY/link/ORDER/REF            a relation, under both of its ends
    of/ENTITY/own/OWNER/...             the same three, for the facts of one owner
    by/OWNER/ORDER/REF                  an owner's facts, in the order of storing
    all/ORDER/REF                       every fact, in the order of storing
    due/EXPIRES/REF                     a fact with a TTL, the soonest first

A correction therefore adds records and changes none, at a cost that does not grow with the history.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable
from math import inf

import msgspec

from warmline.base import values
from warmline.base.values import Object
from warmline.sessions.state import Source
from warmline.store.base import Partition, StoredRecord

KIND = "memory"
LOG = "changes"
"""The ref of each fact that was written or erased."""
FACT = "fact/"
ALL = "all/"
DUE = "due/"
SHAPES = ("key/", "link/", "note/")
"""What follows an entity's prefix."""
SOURCES: tuple[Source, ...] = ("explicit", "inferred", "unverified")
"""The best first."""
TRUSTED = SOURCES[:2]
EARLIEST = -62_135_510_400
LATEST = 253_402_214_400
"""The years 1 to 9999, in Unix seconds."""
_CLOCK_SKEW = 0.5
"""Seconds. What another machine has just dated "now" must not pass for the future."""


class Fact(StoredRecord, tag="fact", kw_only=True):
    id: str
    text: str
    at: float
    order: int
    """When it was first stored, in microseconds. It orders neighbours, and facts with one `at`."""
    source: Source = "explicit"
    entity: str | None = None
    key: str | None = None
    relation: str | None = None
    object: str | None = None
    session: str | None = None
    speaker: str | None = None
    expires: float | None = None
    owner: str | None = None

    @property
    def ref(self) -> str:
        return ref(self.id)

    @property
    def keyed_text(self) -> str:
        """Its text as it is searched: after its key, if it has one."""
        if self.key is None:
            return self.text
        return f"{self.key}: {self.text}"

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def has_begun(self, now: float) -> bool:
        return self.at <= time_asked(None, now)

    def is_eligible(self, sources: Collection[str], as_of: float | None, now: float) -> bool:
        """Whether it may be shown, unless another value of its key beats it."""
        return self.source in sources and not self.expired(now) and self.at <= time_asked(as_of, now)

    def describe(self) -> Object:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if value is not None and name != "order"}


class ValuePointer(StoredRecord, tag="value-pointer"):
    """A value of a key, as its pointer tells it. One that expired keeps older values from coming back."""

    ref: str
    at: float
    expires: float | None


read_fact = msgspec.json.Decoder(Fact).decode
_decode_pointer = msgspec.json.Decoder(ValuePointer | tuple[str, float, float | None]).decode
NO_REF = ""
"""The ref of a pointer whose fact has expired and been dropped."""


def read_pointer(data: bytes) -> ValuePointer:
    stored = _decode_pointer(data)
    if isinstance(stored, ValuePointer):
        return stored
    return ValuePointer(*stored)  # Format 1 has an array.


def time_asked(as_of: float | None, now: float) -> float:
    """The time at which facts must hold to be given."""
    if as_of is None:
        return now + _CLOCK_SKEW
    return as_of


def current_ref(freshest: Iterable[ValuePointer], now: float) -> str | None:
    """The ref of the value that holds, given each source's freshest value, the best source first."""
    lapsed = -inf
    for pointer in freshest:
        if pointer.expires is not None and pointer.expires <= now:
            lapsed = max(lapsed, pointer.at)
        elif pointer.at > lapsed:
            return pointer.ref
    return None


def partition(namespace: str) -> Partition:
    return Partition(KIND, namespace, "")


def ref(id: str) -> str:
    """What a fact is called in keys and in the log, which must not hold its id."""
    return values.digest(id)


def ref_in(pointer: str) -> str:
    return pointer.rpartition("/")[2]


def age_in(pointer_key: str) -> str:
    """From the store's key of a `ValuePointer`: text that sorts the latest value first."""
    return pointer_key.rsplit("/", 2)[1]


def key_and_source(pointer_key: str) -> tuple[str, Source]:
    """From the store's key of a `ValuePointer`: the prefix of the fact's key, and its source."""
    key, rank, _, _ = pointer_key.rsplit("/", 3)
    return key, SOURCES[int(rank)]


def normal(name: str | None) -> str | None:
    """One spelling for a name, whether or not its accents were typed as characters of their own."""
    return name and unicodedata.normalize("NFC", name)


def entity_prefix(entity: str | None, owner: str | None) -> str:
    """With no owner, it is also the start of every owner's prefix."""
    prefix = f"of/{values.digest(normal(entity))}/"
    if owner is None:
        return prefix
    return f"{prefix}own/{values.digest(owner)}/"


def listing_prefix(owner: str | None) -> str:
    """Of the pointers to the owner's facts, or with none to all."""
    if owner is None:
        return ALL
    return f"by/{values.digest(owner)}/"


def key_prefix(fact: Fact) -> str:
    return f"{entity_prefix(fact.entity, fact.owner)}key/{values.digest(fact.key)}/"


def source_prefix(fact: Fact, source: Source) -> str:
    return f"{key_prefix(fact)}{SOURCES.index(source)}/"


def pointer_key(fact: Fact) -> str:
    """The store's key of the fact's `ValuePointer`."""
    return f"{source_prefix(fact, fact.source)}{age(fact.at)}-{10**18 - fact.order:018}/{fact.ref}"


def age(at: float) -> str:
    """Text that sorts the latest time first."""
    return f"{LATEST * 10**6 - round(at * 10**6):018}"


def due(expires: float) -> str:
    return f"{DUE}{expires:019.6f}/"


def write(fact: Fact) -> dict[str, bytes]:
    """The fact's record, and all that point to it."""
    place = f"{fact.order:018}/{fact.ref}"
    puts = {FACT + fact.ref: values.encode(fact), ALL + place: b""}
    if fact.key is not None:
        puts[pointer_key(fact)] = values.encode(ValuePointer(fact.ref, fact.at, fact.expires))
    elif fact.relation is not None:
        puts |= {f"{entity_prefix(end, fact.owner)}link/{place}": b"" for end in (fact.entity, fact.object)}
    elif fact.entity is not None:
        puts[f"{entity_prefix(fact.entity, fact.owner)}note/{place}"] = b""
    if fact.owner is not None:
        puts[listing_prefix(fact.owner) + place] = b""
    if fact.expires is not None:
        puts[due(fact.expires) + fact.ref] = b""
    return puts
