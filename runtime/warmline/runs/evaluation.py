"""Filling in a template from a run's values."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from warmline.base import paths, values
from warmline.base.errors import BadReference, NotFound, Unavailable
from warmline.base.references import Absent, Constant, Reference, Template, references
from warmline.base.values import Json, Object
from warmline.results.handles import ResultStore
from warmline.runs.run import RunState


class Evaluator:
    """Evaluates for one run. A step's value that is JSON in a string is parsed once, however many read it."""

    def __init__(self, run: RunState, results: ResultStore) -> None:
        self.run = run
        self.stored: dict[str, Json] = {}
        self._results = results
        self._fetching = asyncio.Lock()
        self.unquoted: dict[str, tuple[str, Json]] = {}

    async def evaluate(self, template: Template, names: Object) -> Json:
        """`names` gives `item` and its like. Raises `BadReference`, or `Absent` for a skipped step."""
        if isinstance(template, Constant):
            return template.value
        if self.run.plan.handles:
            await self._fetch(template)
        return await _Scope(self, names).resolve(template)

    async def _fetch(self, template: Template) -> None:
        async with self._fetching:
            for reference in references(template):
                if reference.stored and reference.source not in self.stored:
                    with suppress(NotFound):  # It was missing at the start too, and has a `default`.
                        value = await self._results.get(self.run.caller.namespace, reference.source)
                        self.stored[reference.source] = value

    async def output(self) -> tuple[Json, BadReference | None]:
        """The run's output, null wherever it cannot be filled in, and the first path that found nothing.

        A fault here must not fail the run: its writes are done, and whoever saw a failure would repeat them.
        """
        run = self.run
        if run.code:
            return run.output, None
        if run.plan.output is None:
            return run.values(), None
        with suppress(Unavailable):
            await self._fetch(run.plan.output)
        scope = _LenientScope(self, {})
        return await scope.resolve(run.plan.output), next(iter(scope.faults), None)


@dataclass(slots=True)
class _Scope:
    evaluator: Evaluator
    names: Object

    async def resolve(self, template: Template) -> Json:
        if template.may_be_slow and any(map(self._is_large, references(template))):
            return await asyncio.to_thread(template.resolve, self)
        return template.resolve(self)

    def read(self, reference: Reference) -> Json:
        value = self._source(reference)
        path = reference.path
        if path is None:
            return value
        if isinstance(value, str) and not path.parses_itself:
            value = self._unquote(reference.source, value)
        found = path.search(value)
        if found is None and reference.default is None:
            raise BadReference(
                f"The path '{path.text}' found nothing in '{reference.source}', which is "
                f"{paths.outline(value)}. Mend the path, or give a `default`."
            )
        return found

    def _source(self, reference: Reference) -> Json:
        name = reference.source
        if reference.stored:
            if name not in self.evaluator.stored:
                raise Absent(name)
            return self.evaluator.stored[name]
        if name in self.names:
            return self.names[name]
        if name == "inputs":
            return self.evaluator.run.inputs
        node = self.evaluator.run.nodes[name]
        if node.status != "succeeded":
            raise Absent(name)
        return node.value

    def _unquote(self, source: str, text: str) -> Json:
        known = self.evaluator.unquoted.get(source)
        if known is None or known[0] is not text:
            known = self.evaluator.unquoted[source] = text, paths.unquote(text)
        return known[1]

    def _is_large(self, reference: Reference) -> bool:
        try:
            return values.is_large(self._source(reference))
        except Absent:
            return False


@dataclass(slots=True)
class _LenientScope(_Scope):
    faults: list[BadReference] = field(default_factory=list)

    def read(self, reference: Reference) -> Json:
        try:
            return _Scope.read(self, reference)
        except BadReference as error:
            self.faults.append(BadReference(f"{'.'.join(map(str, reference.at))}: {error.message}"))
        except Absent:
            pass
        return None


def is_true(value: Json) -> bool:
    """Truth as JMESPath has it, in which zero is true."""
    return bool(value) or (isinstance(value, (int, float)) and value is not False)
