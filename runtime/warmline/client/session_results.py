"""What the methods about sessions, state and context return. Unknown fields are ignored."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from warmline.client import providers
from warmline.client.results import Problem, Question, read


class SessionSummary(Struct, frozen=True, kw_only=True):
    """One entry of the list of sessions. `pending` counts its unanswered tool calls."""

    session: str
    length: int = 0
    tokens: int = 0
    pending: int = 0
    created: float | None = None
    updated: float | None = None
    owner: str | None = None


class History(Struct, frozen=True, kw_only=True):
    """The original messages. `left_out` lists the blocks that the format asked for cannot hold."""

    messages: list[Any]
    system: Any = None
    left_out: list[dict[str, Any]] = field(default_factory=list)


class ToolAnswer(Struct, frozen=True, kw_only=True):
    """What was appended for one of the model's tool calls: a `value`, or an `error` that it can read."""

    call_id: str
    tool: str
    value: Any = None
    cached: bool = False
    handle: str | None = None
    error: Problem | None = None
    warning: Problem | None = None


class ToolAnswers(list[ToolAnswer]):
    """The calls that `run_tools` has answered."""

    questions: list[Question]
    """What the others wait for."""

    @classmethod
    def of(cls, result: dict[str, Any]) -> ToolAnswers:
        answers = cls(read(list[ToolAnswer], result["results"]))
        answers.questions = read(list[Question], result.get("questions", []))
        return answers


class Pruned(Struct, frozen=True, kw_only=True):
    """The part of a result that the model sees from now on, and the handle of the whole."""

    value: Any = None
    handle: str


class Milestone(Struct, frozen=True, kw_only=True):
    """The summary of the messages from `start` up to `end`, and the summarizer that wrote it."""

    start: int
    end: int
    summary: str
    by: str


class Compaction(Struct, frozen=True, kw_only=True):
    """The view's tokens before and after. `warning` says that a model's summary could not be had."""

    before: int
    after: int
    milestones: list[Milestone] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    warning: Problem | None = None


class Tokens(Struct, frozen=True, kw_only=True):
    """An assembly's estimated size, in all and by tier."""

    total: int
    prompt: int = 0
    state: int = 0
    memory: int = 0
    tools: int = 0


class ManifestEntry(Struct, frozen=True, kw_only=True):
    """One element of an assembly. `reason` says why it was left out, or shown in part."""

    tier: str
    element: str
    writer: str
    lifetime: str
    tokens: int = 0
    included: bool = True
    reason: str | None = None
    expires: float | None = None


class Assembly(Struct, frozen=True, kw_only=True):
    """What a model sees in one call. `pending` holds the ids of the calls that have only a placeholder.

    Converse's `bytes` are base64 in `messages`, and bytes again in `request`. `request` has no key for an
    absent system prompt or an empty list of tools. Its tools are `toolConfig` for Bedrock, and the Responses
    API gets `input` and `instructions`.
    """

    assembly: str
    format: str
    messages: list[Any]
    tokens: Tokens
    system: Any = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    manifest: list[ManifestEntry] = field(default_factory=list)
    warning: Problem | None = None

    @property
    def request(self) -> dict[str, Any]:
        """The keyword arguments for the provider's `create` or `converse`."""
        return providers.request(self.format, self.messages, self.system, self.tools)


class Entry(Struct, frozen=True, kw_only=True):
    """One key of the state. In a `PastAssembly`, `scope` is `session` or `namespace`."""

    key: str
    value: Any = None
    version: int
    pin: bool = False
    hidden: bool = False
    source: str = "explicit"
    at: float | None = None
    expires: float | None = None
    scope: str | None = None


class PastAssembly(Assembly, frozen=True, kw_only=True):
    """An assembly read back, beside all the state as it then stood, shown or not.

    Of the entries that were not shown, it has up to 200.
    """

    session: str
    at: float
    transient: list[str] = field(default_factory=list)
    state: list[Entry] = field(default_factory=list)


class StateEvent(Struct, frozen=True, kw_only=True):
    """A key has a new value, or was deleted or expired. A deletion found late has no `version`."""

    key: str
    value: Any = None
    version: int | None = None
    deleted: bool = False


class Evidence(Struct, frozen=True, kw_only=True):
    """A place where the text stands, and why the model did or did not see it there."""

    tier: str
    element: str
    reason: str
    excerpt: str | None = None


class Explanation(Struct, frozen=True, kw_only=True):
    """Whether the model saw a text in `assembly`, which is None if there is none on record."""

    verdict: str
    evidence: list[Evidence] = field(default_factory=list)
    assembly: str | None = None
