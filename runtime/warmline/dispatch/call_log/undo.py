"""The call that takes a write back, worked out when the write is answered. So the log keeps no results.

A secret that it needs is taken from the config when the undo starts, and is then in that run's journal like
any step's arguments.
"""

from __future__ import annotations

from dataclasses import dataclass

from warmline.base import references, values
from warmline.base.errors import BadReference, Conflict
from warmline.base.redaction import Secrets
from warmline.base.references import Absent, Location, Reference
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.config.settings import UndoSpec

_MAX_BYTES = 1024 * 1024
_MARK = "\x00"
"""JSON text never has this, so around a digest it stands for a secret and for nothing else."""


async def write_undo(
    spec: UndoSpec, args: Object, result: Json, namespace: str, secrets: Secrets, salt: int
) -> str:
    """`{tool, args}` as text that holds no secret. Raises `BadReference`, or what a worker does."""
    template = references.parse(spec.args, ("undo", "args"), _refuse)
    scope = _UndoScope({"args": args, "result": result}, namespace)
    try:
        filled = await references.fill(template, scope.read, namespace)
    except Absent:
        raise BadReference("A tool's own undo can read only `args` and `result`.") from None
    return await run_in_thread_if(values.is_large(filled), _without_secrets, spec.tool, filled, secrets, salt)


def _without_secrets(tool: str, args: Json, secrets: Secrets, salt: int) -> str:
    data = values.encode({"tool": tool, "args": args})
    if len(data) > _MAX_BYTES:
        raise BadReference("Its arguments are over 1 MB, which is more than the log keeps.")
    for secret in secrets.as_json:
        if secret in data:
            data = data.replace(secret, _placeholder(secret, salt))
    return data.decode()


def read_undo(text: str, secrets: Secrets, salt: int) -> Object:
    """`{tool, args}`, with the secrets put back. Raises `Conflict` if one is no longer known."""
    data = text.encode()
    for secret in secrets.as_json:
        data = data.replace(_placeholder(secret, salt), secret)
    if _MARK.encode() in data:
        raise Conflict("Its undo needs a secret that the config no longer has. Undo it yourself.")
    undo: Object = values.decode(data)
    return undo


@dataclass(slots=True)
class _UndoScope:
    names: Object
    namespace: str

    async def read(self, reference: Reference) -> Json:
        if reference.stored or reference.source not in self.names:
            raise Absent(reference.source)
        value = self.names[reference.source]
        path = reference.path
        if path is None:
            return value
        found = await path.select(value, self.namespace)
        if found is None and reference.default is None:
            raise BadReference(f"The path '{path.text}' found nothing in '{reference.source}'.")
        return found


def _placeholder(secret: bytes, salt: int) -> bytes:
    """Its digest is spelled in control characters, so that no shorter secret can be found in it."""
    digest = values.digest([salt, secret.decode()])
    spelled = "".join(chr(16 + int(digit, 16)) for digit in digest)
    return f"{_MARK}{spelled}{_MARK}".encode()


def _refuse(at: Location, message: str) -> None:
    raise BadReference(f"{'.'.join(map(str, at))}: {message}")
