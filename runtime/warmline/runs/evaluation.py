"""Filling in a template from a run's values."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from warmline.base import paths, values
from warmline.base.errors import BadReference, NotFound, TooLarge, Unavailable, WarmlineError
from warmline.base.references import Absent, Constant, Reference, Template, fill, references
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.base.workers import Reused
from warmline.results.handles import ResultStore
from warmline.runs.run import RunState


class Evaluator:
    """Evaluates for one run. A step's value that is JSON in a string is parsed once, however many read it."""

    def __init__(self, run: RunState, results: ResultStore) -> None:
        self.run = run
        self.stored: dict[str, Json] = {}
        self._results = results
        self._fetching = asyncio.Lock()
        self._unquoting = asyncio.Lock()
        self._unquoted: dict[str, tuple[str, Json]] = {}
        self._reused: dict[str, tuple[Json, Reused]] = {}

    async def evaluate(self, template: Template, names: Object) -> Json:
        """`names` gives `item` and its like. Raises `BadReference`, `TooLarge` or `Absent`."""
        if isinstance(template, Constant):
            return template.value
        if self.run.plan.handles:
            await self._fetch(template)
        return await fill(template, _Scope(self, names).read, self.run.caller.namespace)

    async def unquote(self, source: str, text: str) -> Json:
        async with self._unquoting:
            known = self._unquoted.get(source)
            if known is None or known[0] is not text:
                value = await run_in_thread_if(values.is_large(text), paths.unquote, text)
                known = self._unquoted[source] = text, value
        return known[1]

    def reused(self, source: str, value: Json) -> Reused:
        """So that a worker gets a source once, however many items of a `for_each` read it."""
        known = self._reused.get(source)
        if known is None or known[0] is not value:

            async def load() -> Json:
                return value

            known = self._reused[source] = value, Reused(object(), load)
        return known[1]

    async def _fetch(self, template: Template) -> None:
        async with self._fetching:
            for reference in references(template):
                if reference.stored and reference.source not in self.stored:
                    with suppress(NotFound):  # It was missing at the start too, and has a `default`.
                        value = await self._results.get(self.run.caller.namespace, reference.source)
                        self.stored[reference.source] = value

    async def output(self) -> tuple[Json, WarmlineError | None]:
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
        try:
            output = await fill(run.plan.output, scope.read, run.caller.namespace)
        except WarmlineError as error:
            return None, TooLarge(f"output: {error.message}")
        return output, next(iter(scope.faults), None)


@dataclass(slots=True)
class _Scope:
    evaluator: Evaluator
    names: Object

    async def read(self, reference: Reference) -> Json:
        value = self._source(reference)
        path = reference.path
        if path is None:
            return value
        evaluator = self.evaluator
        text = value
        if isinstance(value, str) and not path.parses_itself:
            value = await evaluator.unquote(reference.source, value)
        if path.is_simple:
            found = path.search(value)
        else:
            # `select` unquotes a string itself, and must not do so twice.
            subject = text if isinstance(value, str) else value
            reused = evaluator.reused(reference.source, subject)
            found = await path.select(subject, evaluator.run.caller.namespace, reused)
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


@dataclass(slots=True)
class _LenientScope(_Scope):
    faults: list[BadReference] = field(default_factory=list)

    async def read(self, reference: Reference) -> Json:
        try:
            return await _Scope.read(self, reference)
        except BadReference as error:
            self.faults.append(BadReference(f"{'.'.join(map(str, reference.at))}: {error.message}"))
        except Absent:
            pass
        return None


def is_true(value: Json) -> bool:
    """Truth as JMESPath has it, in which zero is true."""
    return bool(value) or (isinstance(value, (int, float)) and value is not False)
