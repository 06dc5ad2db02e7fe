"""What can be told from code without running it."""

from __future__ import annotations

import builtins
import re
import tokenize
from ast import literal_eval
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from tokenize import TokenInfo

from warmline.base.caller import OWN_TOOLS
from warmline.runs.code.rewriting import OWN_GATHER, rewrite
from warmline.runs.code.tokens import read_tokens

CALL = "call"
"""The function that calls a tool by its name."""

_SERVER_AND_TOOL = re.compile(r"[^\W_]\w*?__\w+")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_STARTS_STATEMENT = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)
_IMPORTS = "import asyncio, json\n"
_DEFINE_GATHER = f"""
async def _outcome_of(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return error

def {OWN_GATHER}(*awaitables, return_exceptions=False):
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
        self.text = rewrite(text)
        self.prelude = ""
        """To run first. It supplies what models often take for granted, and the sandbox lacks."""
        if "asyncio" in text or "json" in text:
            self.prelude = _IMPORTS
        if "return_exceptions" in text:
            self.prelude = _IMPORTS + _DEFINE_GATHER
        self._as_written = _LINE_END.split(text.encode())
        self._bytes = self.text.encode()
        self._line_starts = [0, *(end.end() for end in _LINE_END.finditer(self._bytes))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line(self, number: int) -> str:
        line = self._as_written[min(number, len(self._as_written)) - 1]
        return line[:200].decode(errors="ignore").strip()

    def is_awaited(self, offset: int) -> bool:
        """Whether `await` stands just before that byte."""
        return self._bytes[:offset].rstrip().endswith(b"await")


def is_tool_name(name: str) -> bool:
    """By its form alone, so that a replay does not depend on which servers are up."""
    return name in OWN_TOOLS or _SERVER_AND_TOOL.fullmatch(name) is not None


def named_calls(text: str) -> list[NamedCall]:
    """The calls that must be awaited. A name is a tool's only if the code gives it no meaning of its own."""
    tokens = read_tokens(text)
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


def required_imports(text: str) -> dict[str, int]:
    """Each import statement, with its first line. Those that the code is ready to do without are left out."""
    if "import" not in text:
        return {}
    tokens = read_tokens(text)
    imports: dict[str, int] = {}
    optional_blocks = [False]
    is_optional = False
    for index, token in enumerate(tokens):
        before = tokens[index - 1]
        if token.type == tokenize.INDENT:
            optional_blocks.append(is_optional)
        elif token.type == tokenize.DEDENT:
            optional_blocks.pop()
        elif before.type in _STARTS_STATEMENT:
            is_optional = optional_blocks[-1]
        if token.string in ("try", "except", "TYPE_CHECKING"):
            is_optional = True
        starts_statement = before.type in _STARTS_STATEMENT or before.string in (";", ":")
        if token.string in ("import", "from") and starts_statement and not is_optional:
            imports.setdefault(_statement_at(tokens, index), token.start[0])
    return imports


def _statement_at(tokens: list[TokenInfo], start: int) -> str:
    end = start
    while tokens[end].type != tokenize.NEWLINE and tokens[end].string != ";":
        end += 1
    return " ".join(token.string for token in tokens[start:end])
