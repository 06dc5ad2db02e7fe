"""What both notations of a document yield: where each value stands, and how it was spelled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

KeyPath: TypeAlias = tuple[str | int, ...]


@dataclass(slots=True)
class Outline:
    lines: dict[KeyPath, int] = field(default_factory=dict)
    spellings: dict[KeyPath, str] = field(default_factory=dict)


class Malformed(Exception):
    """The text cannot be read. The message gives the cause and the fix, and quotes no value."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def too_deep(line: int, depth: int) -> Malformed:
    return Malformed(line, f"This is nested more than {depth} levels deep. Flatten it.")


def duplicate(line: int, key: str, first: int) -> Malformed:
    return Malformed(line, f"The key {key!r:.60} is already on line {first}. Remove or rename one of them.")


def bad_number(line: int) -> Malformed:
    return Malformed(line, "JSON cannot hold this number. Put it in quotes, or write null.")


def bad_escape(line: int) -> Malformed:
    return Malformed(line, "A \\u escape here is half of a character. Write the character itself.")
