"""The part of docs/protocol.md that is generated. `python -m warmline.api.reference FILE` rewrites it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from warmline.api.method import Method
from warmline.api.table import METHODS
from warmline.base.errors import KINDS
from warmline.base.values import encode
from warmline.rpc.resend import Resend

MARK = "<!-- Everything below is generated from the method table by `make docs`. -->\n"


def render(page: str) -> str:
    """The page with everything after `MARK` made anew."""
    sections = [_methods(), _scopes(), _resend_rules(), _error_kinds()]
    return page.partition(MARK)[0] + MARK + "".join("\n" + "\n".join(lines) + "\n" for lines in sections)


def _methods() -> list[str]:
    lines = ["## Methods"]
    for name, method in METHODS.items():
        fields = sorted(msgspec.structs.fields(method.params), key=lambda field: not field.required)
        params = ", ".join(map(_parameter, fields))
        result = f"`{method.result}`" if method.result.startswith("{") else method.result
        summary = (inspect.getdoc(method.serve) or "").partition("\n\n")[0]
        lines += ["", f"**`{name}`**`({params})` → {result}\\", summary]
        for parameter, tool in method.needs.items():
            lines.append(f"A ticket may give `{parameter}` only if it was granted `{tool}`.")
    return lines


def _scopes() -> list[str]:
    rows = _rows_by(lambda method: method.scope.value)
    return ["## Who may call what", "", "| Allowed | Methods |", "|---|---|", *rows]


def _resend_rules() -> list[str]:
    rows = _rows_by(lambda method: _when_to_resend(method.resend))
    return ["## What may be sent again", "", "| When | Methods |", "|---|---|", *rows]


def _error_kinds() -> list[str]:
    rows = [f"| `{kind}` ({cls.code}), `{cls.__name__}` | {cls.__doc__} |" for kind, cls in KINDS.items()]
    return ["## Error kinds", "", "| Kind (code), Python class | Meaning |", "|---|---|", *rows]


def _rows_by(label: Callable[[Method], str]) -> list[str]:
    """A row for each label, with the methods that have it."""
    groups: dict[str, list[str]] = {}
    for name, method in METHODS.items():
        groups.setdefault(label(method), []).append(f"`{name}`")
    return [f"| {text} | {', '.join(names)} |" for text, names in groups.items()]


def _when_to_resend(rule: Resend) -> str:
    if rule.effect in ("read", "idempotent"):
        return "always"
    cases = []
    if rule.key:
        cases.append(f"with the same `{rule.key}`, to the same store")
    if rule.ids:
        cases.append(f"if each of `{rule.ids}` has an `id`")
    if rule.effect == "tool":
        cases.append("if the tool only reads")
    return "; or ".join(cases) or "never"


def _parameter(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return field.name
    if field.default in (None, msgspec.NODEFAULT, msgspec.UNSET, ()):
        return f"{field.name}?"
    return f"{field.name}={encode(field.default).decode()}"


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.write_text(render(target.read_text()))
