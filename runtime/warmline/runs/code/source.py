"""What can be told from code without running it.

It reads tokens and not a syntax tree, since the sandbox takes newer syntax than this interpreter may.
"""

from __future__ import annotations

import builtins
import io
import re
import tokenize
from ast import literal_eval
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from tokenize import TokenInfo

from warmline.base.caller import OWN_TOOLS

CALL = "call"
"""The function that calls a tool by its name."""

_SERVER_AND_TOOL = re.compile(r"[^\W_]\w*?__\w+")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_STARTS_STATEMENT = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)
_GATHER = "asyncio.gather"
_OWN_GATHER = "asyncio_gather"
"""As long as the name that it stands in for, so that no position moves."""
_IMPORTS = "import asyncio, json\n"
_DEFINE_GATHER = f"""
async def _outcome_of(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return error

def {_OWN_GATHER}(*awaitables, return_exceptions=False):
    if return_exceptions:
        awaitables = [_outcome_of(each) for each in awaitables]
    return asyncio.gather(*awaitables)
"""


@dataclass(frozen=True, slots=True)
class NamedCall:
    name: str
    line: int
    dropped: bool
    """It is a statement of its own, with no `await`."""
    of_tool: bool = True
    """Or else of one of the code's own async functions."""


class Source:
    """Code as the sandbox is given it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.prelude = ""
        """To run first. It supplies what models often take for granted, and the sandbox lacks."""
        if "asyncio" in text or "json" in text:
            self.prelude = _IMPORTS
        if "return_exceptions" in text:
            self.text = _with_own_gather(text)
            self.prelude = _IMPORTS + _DEFINE_GATHER
        self._bytes = text.encode()
        self._line_starts = [0, *(end.end() for end in _LINE_END.finditer(self._bytes))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line(self, number: int) -> str:
        start = self._line_starts[min(number, len(self._line_starts)) - 1]
        return _LINE_END.split(self._bytes[start : start + 200])[0].decode(errors="ignore").strip()

    def is_awaited(self, offset: int) -> bool:
        """Whether `await` stands just before that byte."""
        return self._bytes[:offset].rstrip().endswith(b"await")


def is_tool_name(name: str) -> bool:
    """By its form alone, so that a replay does not depend on which servers are up."""
    return name in OWN_TOOLS or _SERVER_AND_TOOL.fullmatch(name) is not None


def named_calls(text: str) -> list[NamedCall]:
    """The calls that must be awaited. A name is a tool's only if the code gives it no meaning of its own."""
    tokens = [token for token in _tokens(text) if token.type not in (tokenize.COMMENT, tokenize.NL)]
    edge = TokenInfo(tokenize.NEWLINE, "", (0, 0), (0, 0), "")
    tokens = [edge, *tokens, edge, edge, edge]
    coroutines = set()
    other_names = set()
    uses = []
    for index, token in enumerate(tokens):
        before = tokens[index - 1].string
        if token.type != tokenize.NAME or before == ".":
            continue
        if before == "def" and tokens[index - 2].string == "async":
            coroutines.add(token.string)
        elif before == "await" or (tokens[index + 1].string == "(" and before not in ("def", "class")):
            uses.append(index)
        else:
            other_names.add(token.string)
    calls = []
    for index in uses:
        token = tokens[index]
        dropped = tokens[index - 1].type in _STARTS_STATEMENT
        if token.string in other_names:
            continue
        if token.string in coroutines:
            calls.append(NamedCall(token.string, token.start[0], dropped, of_tool=False))
        elif tool := _tool_at(tokens, index):
            calls.append(NamedCall(tool, token.start[0], dropped))
    return calls


def _tool_at(tokens: list[TokenInfo], index: int) -> str | None:
    name = tokens[index].string
    if name == CALL:
        return _literal_argument(tokens[index + 2], tokens[index + 3])
    is_awaited_call = tokens[index - 1].string == "await" and tokens[index + 1].string == "("
    if is_tool_name(name) or (is_awaited_call and not hasattr(builtins, name)):
        return name
    return None


def _literal_argument(first: TokenInfo, after: TokenInfo) -> str | None:
    if first.type == tokenize.STRING and after.string in (",", ")") and first.string[0] in "'\"":
        with suppress(SyntaxError):
            return str(literal_eval(first.string))
    return None


def _with_own_gather(text: str) -> str:
    lines = _reader(text).readlines()
    for token in _tokens(text):
        row, column = token.start
        if token.string == "asyncio" and lines[row - 1].startswith(_GATHER, column):
            line = lines[row - 1]
            lines[row - 1] = line[:column] + _OWN_GATHER + line[column + len(_GATHER) :]
    return "".join(lines)


def _tokens(text: str) -> Iterator[TokenInfo]:
    """As far as this interpreter can read it. The sandbox is the judge of syntax."""
    with suppress(tokenize.TokenError, SyntaxError):
        yield from tokenize.generate_tokens(_reader(text).readline)


def _reader(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")
