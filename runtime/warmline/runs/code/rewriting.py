"""Everyday Python that the sandbox lacks, written in a way that it has. Nothing moves to another line."""

from __future__ import annotations

import io
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from keyword import iskeyword
from tokenize import TokenInfo

from warmline.runs.code.tokens import read_tokens

OWN_GATHER = "asyncio_gather"

_NEXT_OF_LIST = "(lambda _items, *_default: next(iter(_items), *_default))"
_TYPES = {kind.__name__: kind for kind in (str, bytes, list, tuple, dict, set, frozenset)}
_STATIC = {"fromkeys", "fromhex", "maketrans"}
_METHODS = {name for kind in _TYPES.values() for name in dir(kind) if name[0] != "_"} - _STATIC
_TAKE_KEY = {"sorted", "min", "max", ".sort", "groupby", ".groupby"}
_TAKE_FUNCTION = {"map", "filter"}
_OPENING = ("(", "[", "{")
_CLOSING = (")", "]", "}")


@dataclass(frozen=True, order=True, slots=True)
class _Edit:
    start: tuple[int, int]
    end: tuple[int, int]
    text: str


@dataclass(slots=True)
class _Brackets:
    before: TokenInfo
    function: str
    """The name before the opening bracket, with a dot before it if it is an attribute."""
    is_first_argument: bool = True
    argument: list[TokenInfo] = field(default_factory=list)
    """So far, and without what stands inside its own brackets."""


def rewrite(text: str) -> str:
    tokens = read_tokens(text)
    edits = list(_method_and_generator_edits(tokens))
    if "return_exceptions" in text:
        edits.extend(_gather_edits(tokens))
    lines = io.StringIO(text, newline="").readlines()
    for edit in sorted(edits, reverse=True):
        row, column = edit.start
        line = lines[row - 1]
        lines[row - 1] = line[:column] + edit.text + line[edit.end[1] :]
    return "".join(lines)


def _gather_edits(tokens: list[TokenInfo]) -> Iterator[_Edit]:
    for index, token in enumerate(tokens):
        if token.string == "asyncio" and tokens[index + 1].string == ".":
            name = tokens[index + 2]
            if name.string == "gather" and name.end[0] == token.start[0]:
                yield _Edit(token.start, name.end, OWN_GATHER)


def _method_and_generator_edits(tokens: list[TokenInfo]) -> Iterator[_Edit]:
    redefined = {name.string for word, name in pairwise(tokens) if word.string == "def"}
    for brackets in _arguments(tokens):
        function = brackets.function
        argument = brackets.argument
        if function.lstrip(".") in redefined:
            continue
        if function in _TAKE_KEY and [token.string for token in argument[:2]] == ["key", "="]:
            yield from _method_as_lambda(argument[2:])
        elif function in _TAKE_FUNCTION and brackets.is_first_argument:
            yield from _method_as_lambda(argument)
        elif function == "next" and brackets.is_first_argument and _is_generator(argument):
            # In the sandbox a generator expression gives a list, which `next` does not take.
            yield _Edit(brackets.before.start, brackets.before.end, _NEXT_OF_LIST)


def _arguments(tokens: list[TokenInfo]) -> Iterator[_Brackets]:
    """The innermost brackets, each time that an argument ends in them."""
    stack = [_Brackets(tokens[0], "")]
    for index, token in enumerate(tokens):
        symbol = token.string if token.type == tokenize.OP else ""
        if symbol in (",", *_CLOSING) and stack[-1].argument:
            yield stack[-1]
        if symbol == ",":
            stack[-1].is_first_argument = False
            stack[-1].argument = []
            continue
        if symbol in _CLOSING and len(stack) > 1:
            stack.pop()
        stack[-1].argument.append(token)
        if symbol in _OPENING:
            stack.append(_Brackets(tokens[index - 1], _function_before(tokens, index)))


def _function_before(tokens: list[TokenInfo], index: int) -> str:
    if tokens[index].string != "(":
        return ""
    if tokens[index - 2].string == ".":
        return f".{tokens[index - 1].string}"
    return tokens[index - 1].string


def _method_as_lambda(argument: list[TokenInfo]) -> Iterator[_Edit]:
    """In the sandbox, a built-in's method can be called but not passed, as in `key=counts.get`."""
    if len(argument) < 3:
        return
    *owner, dot, name = argument
    if dot.string != "." or name.string not in _METHODS or not all(map(_is_part_of_operand, owner)):
        return
    first = owner[0]
    if len(owner) == 1 and first.string in _TYPES:
        yield _Edit(first.start, first.end, "lambda _self, *_args: _self")
        yield _Edit(name.end, name.end, "(*_args)")
        return
    yield _Edit(first.start, first.start, f"(lambda _self: lambda *_args: _self.{name.string}(*_args))(")
    yield _Edit(dot.start, dot.end, "")
    yield _Edit(name.start, name.end, ")")


def _is_part_of_operand(token: TokenInfo) -> bool:
    if token.type == tokenize.OP:
        return token.string in (".", *_OPENING, *_CLOSING)
    return not iskeyword(token.string)


def _is_generator(argument: list[TokenInfo]) -> bool:
    """Or else something in brackets of its own, which is an iterator already if the code is right."""
    words = [token.string for token in argument]
    return words == ["(", ")"] or "for" in words
