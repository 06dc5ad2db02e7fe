"""Code as tokens and not as a syntax tree, since the sandbox takes newer syntax than this interpreter may."""

from __future__ import annotations

import io
import tokenize
from contextlib import suppress
from tokenize import TokenInfo

_EDGE = TokenInfo(tokenize.NEWLINE, "", (0, 0), (0, 0), "")


def read_tokens(text: str) -> list[TokenInfo]:
    """As far as this interpreter can read it, without comments. The sandbox is the judge of syntax.

    Empty line ends stand on both sides, so that every token has one before it and three after it.
    """
    tokens = [_EDGE]
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline="").readline):
            if token.type not in (tokenize.COMMENT, tokenize.NL):
                tokens.append(token)
    return [*tokens, _EDGE, _EDGE, _EDGE]
