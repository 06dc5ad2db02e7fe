"""What each provider's module supplies, and what they share for reading and copying a provider's JSON.

To add a format, name it in `base/formats.py`. Write a `Dialect` with all of the provider's rules for
messages, and list it in `writer.py`. mypy then asks for its form of a tool (`dispatch/shapes.py`). If its
SDK's arguments differ from those of chat completions, add a row to `client/providers.py`. Give it a checker
and a generator of histories in `tests/providers/`, so that the property tests hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar

from warmline.base.errors import InvalidRequest
from warmline.base.values import Json, Object, as_text
from warmline.sessions.formats.media import MediaLimits
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult

T = TypeVar("T")
LeaveOut: TypeAlias = Callable[[Message, str, str], None]
"""Records that a block of a message is not sent, with its kind and the reason."""

_KINDS = {str: "a string", dict: "an object", list: "a list", bool: "true or false"}


@dataclass(slots=True)
class Turn:
    """One message in the making, already in the target's blocks."""

    role: Role
    blocks: list[Object] = field(default_factory=list)
    raw: Object | None = None
    """The message that it stems from, if that was in the target's format."""
    results: list[Object] = field(default_factory=list)
    """They go before `blocks`."""


@dataclass(slots=True)
class Seen:
    """What `Dialect.prepare` has noted of a request's earlier messages."""

    indexes: set[int | None] = field(default_factory=set)
    item_ids: set[str] = field(default_factory=set)

    def copy(self) -> Seen:
        return Seen(set(self.indexes), set(self.item_ids))


class Dialect(Protocol):
    """One provider's message format. A module of functions implements it, not a class.

    `raw` is the part's original block, if that was in this format. Its other fields are kept.
    """

    ID_CHARACTERS: str
    MAX_ID: int
    MAX_NAME: int
    MEDIA_LIMITS: MediaLimits
    ROLES: dict[str, Role]
    """What each of its roles is in the neutral model."""
    ALTERNATES: bool
    """The user speaks first, and then the two take turns."""
    SYSTEM_BESIDE: bool
    """The system prompt is a field of the request, and not a message."""
    TAKES_BLANK_TEXT: bool
    NEEDS_TOOLS_WITH_CALLS: bool
    """A history that has calls is refused unless some tool is offered."""

    def read(self, message: Object) -> tuple[Role, tuple[Part, ...]]:
        """A provider's message as parts. Raises `InvalidRequest` if it is malformed."""

    def read_content(self, content: Json, path: str) -> tuple[Part, ...]:
        """The same for content alone. `path` says where it is, for the error."""

    def continues(self, previous: Message, message: Message) -> bool:
        """Whether these neighbours, both in this format, are pieces of one reply."""

    def prepare(
        self, groups: Sequence[Sequence[Message]], leave_out: LeaveOut, seen: Seen
    ) -> Iterable[Sequence[Message]]:
        """Adjusts the next messages of a request before they are written. Each reply is one group."""

    def spans_request(self, message: Message) -> bool:
        """Whether `prepare` or `enforce` might weigh it against a message beyond its own exchange."""

    def keeps_system_role(self, message: Message, after: Role | None) -> bool:
        """Whether a system message can stay one, after a turn of that role or at the start."""

    def system(self, blocks: list[Object], listed: bool) -> Json:
        """The prompt that goes beside the messages, or None. `listed` says that it came as a list."""

    def text(self, text: str, raw: Object | None) -> Object:
        """A block of text."""

    def media(self, part: Media, raw: Object | None) -> Object | None:
        """None if the format has no block for it. The type and the data are the part's, and not `raw`'s."""

    def opaque(self, part: Opaque) -> Object | None:
        """A block of this format's own, or None if the provider would not take it back."""

    def call(self, part: ToolCall, raw: Object | None) -> Object:
        """The block in which the model calls a tool."""

    def result(self, part: ToolResult, call_id: str, blocks: list[Object], raw: Object | None) -> Object:
        """The block that answers a call, with `blocks` as its content."""

    def enforce(self, system: Json, turns: list[Turn]) -> None:
        """Holds a written request to the rules that span all of it, in place. Its blocks are copies."""

    def mend(self, turns: list[Turn]) -> None:
        """Then changes, in place, what only some of the provider's models or servers refuse."""

    def messages(self, turn: Turn) -> list[Object]:
        """A turn as messages. Some formats need one for each result."""


def content_only(parts: tuple[Part, ...], path: str) -> tuple[Text | Media | Opaque, ...]:
    """The parts, or InvalidRequest if a call or a result is among them."""
    content = tuple(part for part in parts if isinstance(part, (Text, Media, Opaque)))
    if len(content) < len(parts):
        raise InvalidRequest(f"'{path}' holds a tool call or result. Move it to a message's own content.")
    return content


def expect(value: Json, kind: type[T], path: str) -> T:
    """The value, or InvalidRequest if it is of another kind."""
    if isinstance(value, kind):
        return value
    found = "missing or null" if value is None else f"{value!r:.40}"
    raise InvalidRequest(f"'{path}' is {found}. Make it {_KINDS[kind]}.")


def need(owner: Object, key: str, kind: type[T], path: str) -> T:
    """A field that must be there. `path` says where `owner` is, for the error."""
    value = owner.get(key)
    if isinstance(value, kind):
        return value
    return expect(value, kind, f"{path}.{key}" if path else key)


def optional(owner: Object, key: str, kind: type[T], path: str) -> T | None:
    if owner.get(key) is None:
        return None
    return need(owner, key, kind, path)


def role_of(message: Object, roles: Collection[str]) -> str:
    role = need(message, "role", str, "")
    if role not in roles:
        raise InvalidRequest(f"The role {role!r:.40} is unknown. Use one of: {', '.join(roles)}.")
    return role


def read_input(call: Object, path: str) -> Json:
    """A call's `input` as `ToolCall.args`: the object, or else the text of whatever it is."""
    args = call.get("input")
    if args is None or isinstance(args, dict):
        return need(call, "input", dict, path)
    return as_text(args)


def each(blocks: Json, path: str, read: Callable[[Object, str], T]) -> tuple[T, ...]:
    """Reads a list of objects, telling `read` the path of each."""
    found = []
    for n, block in enumerate(expect(blocks, list, path)):
        block_path = f"{path}[{n}]"
        found.append(read(expect(block, dict, block_path), block_path))
    return tuple(found)


def null_fields(raw: Object, *keys: str) -> Object:
    """Those of `keys` that `raw` has as null, for where `sendable` would drop what the provider needs."""
    return {key: None for key in keys if key in raw and raw[key] is None}


def sendable(raw: Object | None, *response_only: str) -> Object:
    """A copy without the fields that SDKs dump and providers refuse."""
    if not raw:
        return {}
    return {key: value for key, value in raw.items() if value is not None and key not in response_only}
