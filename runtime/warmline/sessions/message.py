"""A message in no provider's format. It keeps what it was read from, so its own format loses nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from warmline.base.formats import Format
from warmline.base.values import Json
from warmline.sessions.sniffing import PDF, FileFacts, sniff

Role: TypeAlias = Literal["system", "user", "assistant"]


class CallRef(NamedTuple):
    """Where a tool call is in a history. Its id will not do: ids get reused."""

    message: int
    place: int
    """Among that message's calls."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    raw: Json = None
    """In each kind of part: the block as it came, or None if Warmline made or changed it."""


@dataclass(frozen=True)
class Media:
    """An image, a document or audio. It is kept whole or left out, never cut."""

    kind: Literal["image", "document", "audio"]
    mime: str | None = None
    data: str | None = None
    """Base64."""
    url: str | None = None
    raw: Json = None

    @cached_property
    def facts(self) -> FileFacts:
        """What `data` is, whatever its label says. Each request asks, and it takes a pass over the bytes."""
        return sniff(self.data or "")

    @property
    def is_sniffed(self) -> bool:
        """Whether it claims to be something that its header can confirm."""
        return self.data is not None and (self.kind == "image" or self.mime == PDF)

    @cached_property
    def relabelled(self) -> Media | None:
        """It with the kind and type that its bytes have, if those differ. Another kind loses the `raw`."""
        if not self.is_sniffed or self.facts.mime is None:
            return None
        mime, data, _ = self.facts
        if mime == PDF and self.kind != "document":
            return Media("document", mime, data)
        if mime != PDF and self.kind != "image":
            return Media("image", mime, data)
        if mime == self.mime and data == self.data:
            return None
        return replace(self, mime=mime, data=data)


@dataclass(frozen=True, slots=True)
class Opaque:
    """A block that only its own format knows."""

    kind: str
    raw: Json
    thinking: bool = False
    """Reasoning, which the provider may need back byte for byte."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    args: Json
    """The arguments; or, if the model wrote something that is no JSON object, that text."""
    raw: Json = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    content: tuple[Text | Media | Opaque, ...]
    is_error: bool = False
    answers: CallRef | None = None
    """None if no call was waiting for it."""
    raw: Json = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


Part: TypeAlias = Text | Media | Opaque | ToolCall | ToolResult


@dataclass(frozen=True, slots=True)
class Message:
    """Tool results stand in `user` messages, whatever role their format gives them."""

    role: Role
    parts: tuple[Part, ...]
    format: Format | None = None
    """None for a message that Warmline made."""
    raw: Json = None
    edited: bool = False
    """`parts` no longer say what `raw` does, so only `raw`'s other fields still count."""
    index: int | None = None
    """Its place in the session's history, if it has one."""
    tokens: int = 0

    @property
    def all_parts(self) -> list[Part]:
        """With those inside its results."""
        return [*self.parts, *(part for result in self.results for part in result.content)]

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def text(self) -> str:
        """Its own words, without those of calls and results."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))
