"""Whether a URI may come from a resource template. No I/O."""

from __future__ import annotations

import re

_EXPRESSION = re.compile(r"\{[^{}]*\}")
_SPANS_SEGMENTS = re.compile(r"\{[+#/]|\*\}")


def fit(template: str, uri: str) -> tuple[bool, int] | None:
    """None unless the URI has the template's fixed parts in order. The closer it fits, the greater.

    Many servers let `{name}` hold slashes, which the standard does not, so that is only a worse fit.
    """
    first, *others = parts = _EXPRESSION.split(template)
    if not uri.startswith(first) or (not others and uri != first):
        return None
    position = len(first)
    for part in others[:-1]:
        position = uri.find(part, position)
        if position < 0:
            return None
        position += len(part)
    if others and not uri.endswith(others[-1], position):
        return None
    fixed = "".join(parts)
    is_standard = fixed.count("/") == uri.count("/") or _SPANS_SEGMENTS.search(template) is not None
    return is_standard, len(fixed)
