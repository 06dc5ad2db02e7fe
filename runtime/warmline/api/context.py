"""Methods about what a model sees."""

from __future__ import annotations

import asyncio
from typing import Annotated, Literal

from msgspec import Meta

from warmline.api.method import ClientConnection, Limit, Name, Offset, Params, Query
from warmline.api.sessions import NamedSession
from warmline.base import access
from warmline.base.errors import InvalidRequest, NotFound
from warmline.base.formats import Format
from warmline.base.values import Object
from warmline.context.assembler import Assembler, AssemblyRequest
from warmline.context.assemblies import Assemblies
from warmline.context.explain import Explainer
from warmline.context.transcript import TranscriptRequest, Transcripts
from warmline.sessions.catalog import SessionCatalog

Source = Literal["explicit", "inferred", "unverified"]


class Assemble(NamedSession):
    budget: Limit | None = None
    reserve: Offset = 0
    format: Format = "openai"
    tools: tuple[str, ...] | None = None
    transient: tuple[str, ...] = ()
    recall: Query | None = None
    sources: tuple[Source, ...] = ("explicit", "inferred")
    cache: bool | None = None


class GetAssembly(Params):
    assembly: Name | None = None
    session: Name | None = None


class Explain(NamedSession):
    text: Annotated[str, Meta(pattern=r"\S", max_length=10_000)]
    assembly: Name | None = None


class ReadTranscript(NamedSession):
    assembly: Name | None = None
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=0, le=1000)] = 100
    max_chars: Limit = 10_000


class ContextHandlers:
    def __init__(
        self,
        sessions: SessionCatalog,
        assembler: Assembler,
        assemblies: Assemblies,
        explainer: Explainer,
        transcripts: Transcripts,
    ) -> None:
        self._sessions = sessions
        self._assembler = assembler
        self._assemblies = assemblies
        self._explainer = explainer
        self._transcripts = transcripts

    async def assemble(self, client: ClientConnection, params: Assemble) -> Object:
        """A request in the provider's shape, within `budget` less `reserve`, or `cannot_fit`."""
        session = await self._sessions.open(client.caller, params.session, params.owner)
        request = AssemblyRequest(
            params.budget,
            params.reserve,
            params.format,
            params.tools,
            params.transient,
            params.sources,
            params.recall,
            params.cache,
        )
        return await self._assembler.assemble(client.caller, session, request)

    async def get_assembly(self, client: ClientConnection, params: GetAssembly) -> Object:
        """What the model saw, transient text too, beside the state in its manifest as that then stood.

        With `session` alone, that session's last assembly.
        """
        assembly = params.assembly or await self._last_assembly(client, params.session)
        session, record, pieces = await self._assembler.get(client.caller, assembly)
        if params.session not in (None, session.partition.name):
            raise NotFound(f"The assembly {assembly} is of the session '{session.partition.name}'.")
        state = record.state
        if not access.may_use_namespace_state(client.caller):
            state = [entry for entry in state if entry["scope"] == "session"]
        return await asyncio.to_thread(record.render, pieces) | {
            "assembly": assembly,
            "session": session.partition.name,
            "at": record.at,
            "format": record.format,
            "transient": [line.text for line in record.lines if line.lifetime == "call"],
            "state": state,
        }

    async def explain(self, client: ClientConnection, params: Explain) -> Object:
        """Whether the model saw this text in an assembly, by default the last, and if not, why not."""
        session = await self._sessions.require(client.caller, params.session, params.owner)
        return await self._explainer.explain(client.caller, session, params.text, params.assembly)

    async def read_transcript(self, client: ClientConnection, params: ReadTranscript) -> Object:
        """The stored messages, in one shape for every format, and what an assembly (the last) showed of each.

        `seen` is `whole`, `part`, `summary` or `none`, and `instead` has the texts sent in place of parts.
        A text over `max_chars` is cut, and has its length in `chars`. `limit: 0` reads no message.
        """
        session = await self._sessions.require(client.caller, params.session, params.owner)
        request = TranscriptRequest(params.assembly, params.offset, params.limit, params.max_chars)
        return await self._transcripts.page(client.caller, session, request)

    async def _last_assembly(self, client: ClientConnection, name: str | None) -> str:
        if name is None:
            raise InvalidRequest("context.get needs `assembly`, or `session` for that session's last.")
        session = await self._sessions.require(client.caller, name)
        if last := await self._assemblies.last(session):
            return last
        raise NotFound(
            f"Session '{name}' has no assembly on record. `context.assemble` makes one.", unassembled=True
        )
