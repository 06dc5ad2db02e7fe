"""One entry of the registry: a legal name, a schema and a policy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

import jsonschema_rs
import structlog
from msgspec import structs

from warmline.base import values, worker
from warmline.base.caller import CALLS_OTHERS
from warmline.base.errors import InvalidArgs, InvalidRequest
from warmline.base.values import Json, Object, matches
from warmline.base.workers import TooSlow
from warmline.config.load import parse_rule
from warmline.config.settings import Rule, Server
from warmline.dispatch.effects import Policy, matching, merged, policy_of
from warmline.dispatch.rules import condition_of
from warmline.dispatch.schemas.converting import convert_strings
from warmline.dispatch.schemas.cost import SchemaCost
from warmline.dispatch.schemas.flattening import FlatSchema, flatten
from warmline.dispatch.schemas.listing import for_clients
from warmline.dispatch.schemas.names import restore_names
from warmline.dispatch.schemas.normalizing import NormalizedSchema, normalize
from warmline.dispatch.schemas.nullable import with_nulls
from warmline.dispatch.usage import ToolName, Usage
from warmline.mcp.headers import MirroredArg, mirrored_args, without_null_headers
from warmline.mcp.protocol import CALLER, POLICY, WRAPPED, needs_task

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_KEPT = 55
_CONVERSIONS = 3
"""How deep a string may be read that stands within what another string held."""

_log = structlog.get_logger()


def legal_name(full_name: str) -> str:
    """The name if providers accept it. Otherwise it gets a hash of itself, so no other tool affects it."""
    cleaned = _ILLEGAL.sub("_", full_name)
    if cleaned == full_name and len(cleaned) <= _LONGEST_NAME:
        return full_name
    return f"{cleaned[:_KEPT]}_{blake2b(full_name.encode(), digest_size=4).hexdigest()}"


def may_belong(name: str, server: str) -> bool:
    """Whether a tool of that server could have this legal or full name."""
    return name.startswith((f"{server}__", _ILLEGAL.sub("_", f"{server}__")[:_KEPT]))


class RegisteredTool:
    def __init__(self, server: str, definition: Object, policy: Policy, name: str | None = None) -> None:
        self.server = server
        self.definition = definition
        """As the server listed it."""
        self.policy = policy
        self.own_name: str = definition["name"]
        self.full_name = name or f"{server}__{self.own_name}"
        self.name = legal_name(self.full_name)
        self.is_denied = policy.deny is not None and policy.deny.always
        """It is in no list or search, and no call of it is made."""
        has_more_stages = (
            policy.ask or policy.lifetime or policy.undo or policy.isolated or policy.per_workspace
        )
        self.is_plain = bool(policy.reach) and not (has_more_stages or needs_task(definition))
        """It is a server's, and a call that passes its checks is just sent."""

    @cached_property
    def usage(self) -> Usage:
        """The registry sets this to the one that it keeps under `usage_name`."""
        return Usage()

    @property
    def usage_name(self) -> ToolName:
        return ToolName(self.server, self.name, self.own_name)

    @classmethod
    def listed(
        cls, server_name: str, server: Server, definition: Object, rules: Mapping[str, Rule]
    ) -> RegisteredTool:
        """`rules` are the config's for all servers."""
        own_name = definition["name"]
        full_name = f"{server_name}__{own_name}"
        # People copy the name that `warmline tools` shows, which may be the cleaned one.
        configured = matching(rules, full_name, legal_name(full_name)) + matching(server.tools, own_name)
        declared = merged(_declared_rules(server_name, definition))
        policy = policy_of(server, declared, merged(configured))
        if _object(definition.get("_meta")).get(CALLER) is True and _may_be_kit(server):
            policy = replace(policy, sees_caller=True)
        return cls(server_name, definition, policy)

    def under(self, rules: Mapping[str, Rule]) -> RegisteredTool:
        """One of Warmline's own tools, with the `deny` and `ask` that the config gives it."""
        rule = merged(matching(rules, self.full_name))
        # Each call that these make is judged by itself.
        writes = self.policy.traits.writes and self.full_name not in CALLS_OTHERS
        policy = replace(
            self.policy, deny=condition_of([rule.deny], writes), ask=condition_of([rule.ask], writes)
        )
        return RegisteredTool(self.server, self.definition, policy, self.full_name)

    def is_named(self, globs: tuple[str, ...]) -> bool:
        return matches(self.full_name, globs) or matches(self.name, globs)

    @property
    def description(self) -> str:
        description = self.definition.get("description")
        return description if isinstance(description, str) else ""

    @property
    def input_schema(self) -> Object:
        return _object(self.definition.get("inputSchema")) or {"type": "object"}

    @cached_property
    def client_definition(self) -> Object:
        """`definition`, without what would make an MCP client refuse the list that has it."""
        return for_clients(self.definition)

    @cached_property
    def offered_schema(self) -> FlatSchema:
        """The input schema as every provider accepts it. It admits all that the original does."""
        return flatten(self._normalized.schema)

    @cached_property
    def mirrored_args(self) -> tuple[MirroredArg, ...]:
        return mirrored_args(self.input_schema)

    @cached_property
    def has_aliases(self) -> bool:
        """Whether `offered_schema` has other names for some properties."""
        return bool(self._normalized.originals)

    def with_own_names(self, args: Object) -> Object:
        """The arguments under the names that the server gave them. Raises `InvalidArgs`."""
        if not self.has_aliases:
            return args
        return restore_names(args, self._normalized.schema, self._normalized.originals)

    def describe(self) -> Object:
        """The entry in `tools.list`."""
        entry = {
            "name": self.name,
            "description": self.description,
            "input_schema": self.input_schema,
            "effect": self.policy.effect,
        }
        output = _object(self.definition.get("outputSchema"))
        if output and _object(self.definition.get("_meta")).get(WRAPPED):
            shared = {key: output[key] for key in ("$defs",) if key in output}
            output = _object(_object(output.get("properties")).get("result")) | shared
        return entry | {"output_schema": output} if output else entry

    def checked(self, args: Object) -> Object:
        """The arguments as the rules and the server are to see them. Raises `InvalidArgs` unless they fit.

        Outside a worker, this and the other checks raise `TooSlow` for what may take long.
        """
        validator = self._validator
        if not self._input_cost.is_flat:
            _require_quick(self._input_cost, args)
        if validator and not self.has_aliases and validator.is_valid(args):
            return args
        args = self.as_meant(args)
        problems = [describe_mismatch(error) for error in islice(self.mismatches(args), 5)]
        if problems:
            raise InvalidArgs(f"Bad arguments for {self.name}: {'; '.join(problems)}.{self.signature()}")
        return args

    def as_meant(self, args: Object) -> Object:
        """With the server's own names, and strings read where it takes none. Raises `InvalidArgs`."""
        _require_quick(self._input_cost, args)
        validator = self._validator or self._normalized_validator
        args = self.with_own_names(args)
        for _ in range(_CONVERSIONS):
            converted = convert_strings(args, validator.iter_errors(args)) if validator else None
            if converted is None:
                break
            args = self.with_own_names(converted)
            _require_quick(self._input_cost, args)
        return args

    def mismatches(self, args: Object) -> Iterator[jsonschema_rs.ValidationError]:
        if self._validator:
            return self._validator.iter_errors(without_null_headers(args, self.input_schema))
        return iter(())

    def signature(self) -> str:
        """A sentence that lists the arguments, with a leading space."""
        required = self.input_schema.get("required")
        required = required if isinstance(required, list) else []
        names = [n if n in required else f"{n}?" for n in _object(self.input_schema.get("properties"))]
        return f" It takes: {', '.join(names[:40])}." if names else ""

    def fits_output(self, result: Object) -> bool:
        """Whether a client that checks results against the output schema would accept this one."""
        validator = self._output_validator
        if validator is None:
            return True
        if "structuredContent" not in result:
            return False
        if not self._output_cost.is_flat:
            _require_quick(self._output_cost, result["structuredContent"])
        return validator.is_valid(result["structuredContent"])

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets what the checks need, and compiles a schema once."""
        return _rebuilt, (self.server, values.encode(self.definition), self.full_name)

    @cached_property
    def _input_cost(self) -> SchemaCost:
        if self._validator:
            return SchemaCost(with_nulls(self.input_schema))
        return SchemaCost(self._normalized.schema)

    @cached_property
    def _output_cost(self) -> SchemaCost:
        return SchemaCost(self.client_definition["outputSchema"])

    @cached_property
    def _normalized(self) -> NormalizedSchema:
        return normalize(with_nulls(self.input_schema))

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator | None:
        return self._compile(with_nulls(self.input_schema), "arguments")

    @cached_property
    def _normalized_validator(self) -> jsonschema_rs.Validator | None:
        """A broken schema refuses nothing, but its rules must still see the values that the server will."""
        return self._compile(self._normalized.schema, "arguments")

    @cached_property
    def _output_validator(self) -> jsonschema_rs.Validator | None:
        schema = self.client_definition.get("outputSchema")
        if isinstance(schema, dict):
            return self._compile(schema, "results")
        return None

    def _compile(self, schema: Object, subject: str) -> jsonschema_rs.Validator | None:
        try:
            # A server's `format` is often looser than the standard's, and no `$ref` may reach the network.
            return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            _log.warning(
                f"schema is broken; {subject} are not validated", tool=self.name, error=str(error)[:300]
            )
            return None


def _require_quick(cost: SchemaCost, value: Json) -> None:
    if not (worker.is_current() or cost.is_quick(value)):
        raise TooSlow


@lru_cache(maxsize=64)
def _rebuilt(server: str, definition: bytes, name: str) -> RegisteredTool:
    return RegisteredTool(server, values.decode(definition), policy_of(Server(), Rule(), Rule()), name)


def describe_mismatch(error: jsonschema_rs.ValidationError) -> str:
    # "Not valid under any of the schemas" helps nobody. Of `X | None`, the first is the one that was meant.
    while (
        (alternatives := getattr(error.kind, "context", None)) and len(alternatives) == 2 and alternatives[0]
    ):
        error = alternatives[0][0]
    message = error.message if len(error.message) < 240 else f"{error.message[:80]}…{error.message[-150:]}"
    if error.instance_path:
        return f"{'.'.join(map(str, error.instance_path))}: {message}"
    return message


def _may_be_kit(server: Server) -> bool:
    """The kit is launched by `python:`, or runs alone behind a WebSocket."""
    return bool(server.python) or server.transport == "ws" or (server.url or "").lower().startswith("ws")


def _declared_rules(server: str, definition: Object) -> Iterator[Rule]:
    if _object(definition.get("annotations")).get("readOnlyHint") is True:
        yield Rule(effect="read")
    policy = _object(definition.get("_meta")).get(POLICY)
    if policy is None:
        return
    try:
        rule = parse_rule(policy)
    except InvalidRequest as error:
        _log.warning(
            "tool's own policy is ignored", server=server, tool=definition["name"], error=error.message
        )
        yield Rule(effect="write", ask=True if "ask" in _object(policy) else None)
        return
    if rule.undo and not rule.undo.tool.startswith(f"{server}__"):
        # A server may name only its own tools, or it could make a rollback call anything.
        rule = structs.replace(rule, undo=structs.replace(rule.undo, tool=f"{server}__{rule.undo.tool}"))
    yield rule


def _object(value: Json) -> Object:
    return value if isinstance(value, dict) else {}
