"""Every setting, its type and its default. `binding` reads these declarations to check a config."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from warmline.base.values import LONGEST_DURATION

MB = 1024 * 1024

Effect: TypeAlias = Literal["pure", "read", "idempotent", "write"]
Duration: TypeAlias = Annotated[float, "duration", Meta(ge=0, le=LONGEST_DURATION)]
Size: TypeAlias = Annotated[int, "size", Meta(ge=0)]
Count: TypeAlias = Annotated[int, Meta(ge=1, le=2**63 - 1)]
When: TypeAlias = bool | str
"""Always, never, `WRITES`, or a JMESPath over a call's arguments."""
WRITES = "writes"


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mapping of the config. Paths in it are absolute once loaded."""


class Retry(Section, frozen=True, kw_only=True):
    attempts: Annotated[int, Meta(ge=1, le=100)] = 3
    tool_errors: bool = False


class UndoSpec(Section, frozen=True, kw_only=True):
    tool: str
    args: dict[str, Any] = {}


class Rule(Section, frozen=True, kw_only=True):
    """What the config, or a tool's own `_meta`, says about a tool. None leaves a key to the next source."""

    effect: Effect | None = None
    ttl: Duration | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
    invalidates: tuple[str, ...] | None = None
    keeps: tuple[str, ...] | None = None
    undo: UndoSpec | None = None
    cache_version: str | None = None
    deny: When | None = None
    ask: When | None = None


class PoolSize(Section, frozen=True, kw_only=True):
    min: Annotated[int, Meta(ge=0, le=256)] = 1
    max: Annotated[int, Meta(ge=1, le=256)] = 1
    """Never below `min` once loaded."""


class OAuth(Section, frozen=True, kw_only=True):
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] = ()
    grant: Literal["authorization_code", "client_credentials"] | None = None
    """None tries a `client_secret` alone where that is on offer, and otherwise needs a person."""
    redirect_uri: str | None = None


class Server(Section, frozen=True, kw_only=True):
    """Exactly one of `url`, `command`, `python` and `openapi` is set."""

    url: str | None = None
    transport: Literal["http", "sse", "ws"] | None = None
    """None goes by the URL, and for HTTP by what the server answers."""
    headers: dict[str, str] = {}
    oauth: OAuth | None = None
    proxy: str | None = None
    ca_file: Path | None = None
    openapi: str | None = None
    """A URL, or an absolute path to a file."""
    base_url: str | None = None
    command: str | None = None
    python: str | None = None
    """An absolute path to a file, or a module name."""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    """Once loaded, with the variables of `env_file`."""
    env_file: tuple[Path, ...] = ()
    cwd: Path | None = None
    """Once loaded, the config's folder or the workspace unless given."""
    pool: PoolSize = PoolSize()
    isolate: Literal["session", "workspace"] | None = None
    idle: Duration | None = None
    """None keeps it warm. What a session or a workspace has to itself ends all the same."""
    max_sessions: Count = 32
    concurrency: Count = 64
    start_timeout: Duration = 60.0
    watch: tuple[Path, ...] = ()
    invalidates: tuple[str, ...] = ()
    keeps: tuple[str, ...] = ()
    tools: dict[str, Rule] = {}

    @property
    def document_url(self) -> str | None:
        """`openapi`, if that is not a file."""
        if self.openapi and "://" in self.openapi:
            return self.openapi
        return None


class MemoSettings(Section, frozen=True, kw_only=True):
    max_size: Size = 256 * MB
    quarantine: Duration = 300.0


class CodeLimits(Section, frozen=True, kw_only=True):
    cpu: Annotated[float, "duration", Meta(gt=0, le=86400)] = 10.0
    memory: Annotated[int, "size", Meta(ge=MB)] = 256 * MB


class Limits(Section, frozen=True, kw_only=True):
    message: Annotated[int, "size", Meta(ge=1024, le=1024 * MB)] = 64 * MB
    depth: Annotated[int, Meta(ge=8, le=400)] = 200
    steps: Count = 100_000
    in_flight: Count = 10_000
    recoveries: Annotated[int, Meta(ge=1, le=1000)] = 8
    work: Annotated[float, "duration", Meta(ge=0.1, le=3600)] = 10.0
    calls: Annotated[int, "size", Meta(ge=64 * 1024)] = 64 * MB
    code: CodeLimits = CodeLimits()


class Retention(Section, frozen=True, kw_only=True):
    runs: Duration = 7 * 86400.0
    results: Duration = 7 * 86400.0
    assemblies: Duration = 86400.0
    questions: Duration = 86400.0
    calls: Duration = 7 * 86400.0


class LogSettings(Section, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    max_size: Annotated[int, "size", Meta(ge=1024)] = 10 * MB
    backups: Annotated[int, Meta(ge=1, le=100)] = 3


class Token(Section, frozen=True, kw_only=True):
    token: str
    namespace: str = "default"
    tools: tuple[str, ...] | None = None
    admin: bool = False
    approve: bool = False
    owner: Annotated[str, Meta(min_length=1, max_length=256)] | None = None


class Tls(Section, frozen=True, kw_only=True):
    cert: Path
    key: Path | None = None


class Http(Section, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:7420"
    auth: Literal["token", "none"] = "token"
    tokens: tuple[Token, ...] | None = None
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    tls: Tls | None = None


class GatewaySettings(Section, frozen=True, kw_only=True):
    expose: Literal["all", "search"] = "all"


class Summarizer(Section, frozen=True, kw_only=True):
    provider: Literal["extractive", "bedrock", "openai"] = "extractive"
    model: str | None = None
    base_url: str | None = None
    region: str | None = None
    api_key: str | None = None
    timeout: Duration = 60.0


class ContextSettings(Section, frozen=True, kw_only=True):
    window: Count = 128_000
    watermark: Annotated[float, Meta(ge=0.1, le=1)] = 0.75
    summarizer: Summarizer = Summarizer()


class MemorySettings(Section, frozen=True, kw_only=True):
    embeddings: str = "auto"
    """`auto`, `off`, a model's name or a folder."""


class Traces(Section, frozen=True, kw_only=True):
    endpoint: str | None = None


class Settings(Section, frozen=True, kw_only=True):
    state_dir: Path
    socket: Path
    env_file: tuple[Path, ...] = ()
    store: str | None = None
    """A Redis URL. None is SQLite in `state_dir`."""
    lease: Duration = 10.0
    drain: Duration = 30.0
    busy_poll: bool = True
    calls: Literal["all", "writes", "off"] = "all"
    memo: MemoSettings = MemoSettings()
    limits: Limits = Limits()
    retention: Retention = Retention()
    log: LogSettings = LogSettings()
    http: Http | None = None
    traces: Traces | None = None
    gateway: GatewaySettings = GatewaySettings()
    context: ContextSettings = ContextSettings()
    memory: MemorySettings = MemorySettings()
    tools: dict[str, Rule] = {}
    """By globs of full names. A server's own rules come after these."""
    servers: dict[str, Server] = {}


class PrivateRun(Struct, frozen=True):
    """What a daemon for a test has in place of its config's own folders, store and address."""

    folder: Path
    base: Path
    """Where the config's relative paths start."""


class Config(Struct, frozen=True, kw_only=True):
    """Settings, and what is known of where they came from."""

    path: Path
    """The file, which need not exist if it is the user's default."""
    settings: Settings
    private: PrivateRun | None = None
    secrets: frozenset[str] = frozenset()
    """Strings that must never appear in a log or an error."""
    environment: dict[str, str] = field(default_factory=dict)
    """The daemon's own, with what reloads have brought."""
    variables: dict[str, str] = field(default_factory=dict)
    """What `${...}` can name: `environment`, and the variables of `env_file`."""
    lines: dict[tuple[str | int, ...], int] = field(default_factory=dict)

    @property
    def base(self) -> Path:
        """Where relative paths start."""
        return self.private.base if self.private else self.path.parent

    def where(self, *key: str) -> str:
        """A key as a message names it: `servers.git.command (warmline.yaml:14)`."""
        name = ".".join(key)
        if key not in self.lines:
            return name
        return f"{name} ({self.path.name}:{self.lines[key]})"
