"""A client's variables, as the config writes them.

Every reference gets a default. The daemon may be started from any environment, and there a single unset
variable would make the whole config, and so every other server, unusable.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from warmline.base.values import Json
from warmline.config.importing.clients import ClientFile, Untranslatable

_ANY = re.compile(r"\$\{(?:((?:(?!\$\{)[^}])*)\})?")
_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.ASCII | re.DOTALL)
_WRITTEN = re.compile(r"\$\$\{|\$\{\w+:-([^}]*)\}")
_BARE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "workspacePath", "CLAUDE_PROJECT_DIR")
_OF_THE_EDITOR = re.compile(r"(command|config|workspaceFolder):(?!-)")
_UNSET = "-is-not-set"

WORKSPACE = "${workspaceFolder}"
REFERENCE = re.compile(r"\$\$\{|\$\{[^}]*\}")
"""In a translated value: a variable, or the escape that keeps text from being one."""


@dataclass(slots=True)
class Variables:
    """Translates the values of one server, and remembers what they needed."""

    client: ClientFile
    required: dict[str, None] = field(default_factory=dict)
    """The environment variables for which the client had no default, in order."""
    prompts: dict[str, str] = field(default_factory=dict)
    """The id of the input that each of these environment variables stands for."""

    def translate(self, text: str, key: str, keep: Collection[str] = ()) -> str:
        """A value of that key of a server. A `${NAME}` in `keep` stays literal. Raises Untranslatable."""
        if self.client.kind == "codex":  # It has no variables.
            return escape(text)
        if self.client.kind == "gemini":
            text = _BARE.sub(r"${\1}", text)
        return _ANY.sub(lambda match: self._replace(match, key, keep), text)

    def reference(self, name: Json, key: str) -> str:
        """A whole value that is to come from that environment variable. Raises Untranslatable."""
        if not isinstance(name, str) or not _BARE.fullmatch(f"${name}"):
            raise Untranslatable(f"Its {key} does not name a variable. Use letters, digits and '_'.")
        self.required[name] = None
        return f"${{{name}:-{'' if key == 'env' else placeholder(name)}}}"

    def _replace(self, match: re.Match[str], key: str, keep: Collection[str]) -> str:
        inner = match[1] or ""
        if (known := self._known(inner)) is not None:
            return escape(known)
        if editor := _OF_THE_EDITOR.match(inner):
            raise Untranslatable(f"Only the editor knows ${{{editor[1]}:...}}. Write its value in {key}.")
        if inner.startswith("input:"):
            name, default = self._input(inner.removeprefix("input:"))
        elif inner not in keep and (found := _ENVIRONMENT.fullmatch(inner)):
            name, default = found.groups()
        else:
            return escape(match[0])
        if match.string.endswith("$", 0, match.start()):
            raise Untranslatable(f"In {key}, a '$' stands right before a variable. Move it into the value.")
        if name in _WORKSPACE:
            return WORKSPACE
        if name == "workspaceFolderBasename":
            return "${workspaceFolderBasename}"
        if default is None:
            self.required[name] = None
            default = _placeholder(name, key, match)
        return f"${{{name}:-{default}}}"

    def _known(self, name: str) -> str | None:
        if name in ("CLAUDE_PLUGIN_ROOT", "extensionPath"):
            return os.path.dirname(os.path.abspath(self.client.document.path))
        return {"userHome": os.path.expanduser("~"), "pathSeparator": os.sep, "/": os.sep}.get(name)

    def _input(self, id: str) -> tuple[str, str | None]:
        # The prefix keeps an input called `path` or `user` from reading the variable of that name.
        name = "INPUT_" + re.sub(r"[^A-Za-z0-9]", "_", id).upper()
        self.prompts[name] = id
        default = self.client.inputs.get(id, {}).get("default")
        if isinstance(default, str) and not re.search(r"\$\{|\}", default):
            return name, default
        return name, None


def escape(text: str) -> str:
    """What the config reads as exactly that text."""
    return text.replace("${", "$${")


def with_defaults(written: str) -> str:
    """What a translated value becomes where no variable is set."""
    return _WRITTEN.sub(lambda match: "${" if match[1] is None else match[1], written)


def names_workspace(written: str) -> bool:
    return any(each.startswith("${workspaceFolder") for each in REFERENCE.findall(written))


def placeholder(name: str) -> str:
    return name + _UNSET


def is_placeholder(text: str) -> bool:
    """Whether the text awaits a value, from the daemon's environment or from the server's own."""
    return _UNSET in text or bool(re.search(r"\$\{\w+\}", text))


def _placeholder(name: str, key: str, match: re.Match[str]) -> str:
    """Empty text would turn `${ROOT}/data` into `/data`. This makes the one server fail, and says why."""
    if key == "env" and match[0] == match.string:
        return ""
    if key == "url":
        # No resolver answers for .invalid, so the headers are sent to nobody.
        host = f"{name}{_UNSET}.invalid"
        return f"https://{host}" if match.start() == 0 else host
    return placeholder(name)
