"""The composition root: builds the parts, reloads them, and takes them down in order.

Each part is constructed after those that it uses, and is given those alone. A part that must follow a reload
gets a function for the settings that it reads, or is reconfigured by `_apply`.
"""

from __future__ import annotations

import asyncio
import os
from functools import cached_property
from typing import TYPE_CHECKING

import structlog

from warmline.api.admin import AdminHandlers
from warmline.api.calls import CallEraser, CallHandlers
from warmline.api.connection import ConnectionHandlers
from warmline.api.context import ContextHandlers
from warmline.api.direct import DirectDoor
from warmline.api.erasure import Eraser
from warmline.api.handoff import HandoffHandlers
from warmline.api.logins import LoginHandlers
from warmline.api.memory import MemoryHandlers
from warmline.api.own_tools import OwnBackend, own_tools
from warmline.api.questions import QuestionHandlers
from warmline.api.request_handler import RequestHandler
from warmline.api.results import ResultHandlers
from warmline.api.runs import RunHandlers
from warmline.api.sessions import SessionHandlers
from warmline.api.state import StateHandlers
from warmline.api.table import RESEND_RULES
from warmline.api.tokens import Authenticator
from warmline.api.tools import ToolHandlers
from warmline.base import tracing, workers
from warmline.base.errors import BadFile, Unavailable, WarmlineError
from warmline.base.redaction import Secrets
from warmline.base.tasks import Tasks
from warmline.base.values import Object
from warmline.base.version import __version__
from warmline.config.globs import dead_globs
from warmline.config.load import describe_dead, load
from warmline.config.protected import protect
from warmline.config.settings import Config, Http, Limits, Settings
from warmline.context.assembler import Assembler
from warmline.context.assemblies import Assemblies
from warmline.context.call_records import CallRecords
from warmline.context.compactor import Compactor
from warmline.context.explain import Explainer
from warmline.context.loading import SessionLoader
from warmline.context.state_copies import StateCopies
from warmline.context.tool_runner import ToolRunner
from warmline.context.transcript import Transcripts
from warmline.daemon import upkeep
from warmline.daemon.log import Log
from warmline.dispatch.archive import Archive
from warmline.dispatch.call_log.log import CallLog
from warmline.dispatch.call_log.segments import Segments
from warmline.dispatch.direct import DirectCalls
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.epochs import Epochs
from warmline.dispatch.keys import Keys
from warmline.dispatch.memo import Memo
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import OWN_SERVER, Registry
from warmline.dispatch.reuse import ResultMemo
from warmline.dispatch.search import ToolSearch
from warmline.handoff.handoffs import Handoffs
from warmline.handoff.opener import HandoffOpener
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.unix import UnixListener
from warmline.memory.memory import Memory
from warmline.oauth.logins import Logins
from warmline.results.handles import ResultStore
from warmline.rpc import busy_poll
from warmline.runs.runs import Runs
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.forks import Forks
from warmline.sessions.history import HistoryStore
from warmline.sessions.state import StateStore
from warmline.sessions.state_watch import StateWatches
from warmline.store.base import Store
from warmline.text.embeddings import Embedder
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.children import Children

if TYPE_CHECKING:
    from warmline.listeners.http import HttpListener
    from warmline.listeners.metrics import Metrics

_FIXED = (
    ("state_dir",),
    ("socket",),
    ("traces",),
    ("store",),
    ("lease",),
    ("http", "listen"),
    ("http", "tls"),
)
"""Settings that only a restart can change."""

_log = structlog.get_logger()


class Daemon:
    def __init__(self, config: Config, instance: str, secrets: Secrets, log: Log, store: Store) -> None:
        settings = config.settings
        self._config = config
        self._secrets = secrets
        self._log = log

        # Calls and runs.
        results = ResultStore(store)
        archive = Archive(store)
        epochs = Epochs(store) if store.shared else None
        self._children = Children(settings.state_dir)
        self._shared_settings = SharedSettings(self._children, secrets, settings.limits, config.where)
        self._logins = Logins(config, store, secrets)
        self._shared_settings.authorizer = self._logins.of
        self._memo: ResultMemo = Memo(settings.memo.max_size)
        self._registry = Registry(self._shared_settings, self._memo, archive, settings.state_dir)
        self._registry.before_launch_in = lambda folder: self._protect(self._config, folder)
        self._logins.on_change = self._registry.reconnect
        keys = Keys(store, results)
        self._questions = questions = Questions(store, lambda: self._settings().retention)
        segments = Segments(store, self._settings)
        self._call_log = call_log = CallLog(store, segments, secrets, self._registry)
        sessions = SessionCatalog(store, results)
        self._dispatcher = Dispatcher(
            self._registry, self._memo, archive, keys, questions, call_log, sessions, epochs
        )
        self._runs = Runs(self._dispatcher, store, results, questions, self._settings)
        self._embedder = Embedder(settings.memory.embeddings, config.base)
        self._search = ToolSearch(self._registry, self._embedder)

        # Sessions, memory, contexts and hand-offs.
        state = StateStore(store, sessions.holds)
        self._state_watches = StateWatches(store)
        self._memory = Memory(sessions, settings.state_dir / "index", self._embedder)
        facts = self._memory.facts
        history = HistoryStore(sessions)
        call_records = CallRecords(sessions, self._dispatcher.keys)
        forks = Forks(sessions, state, call_records.copying)
        loader = SessionLoader(sessions, history)
        self._compactor = Compactor(sessions, loader, lambda: self._settings().context)
        history.on_growth.append(self._compactor.schedule_if_due)
        assemblies = Assemblies(sessions, lambda: self._settings().retention.assemblies)
        state_copies = StateCopies(sessions, assemblies, lambda: self._settings().retention.assemblies)
        state.on_erase.append(state_copies.erase)
        assembler = Assembler(
            sessions,
            loader,
            state,
            self._memory,
            assemblies,
            self._registry,
            lambda: self._settings().context,
        )
        explainer = Explainer(history, state, facts, assembler, assemblies)
        transcripts = Transcripts(sessions, history, assembler, assemblies)
        tool_runner = ToolRunner(sessions, history, self._dispatcher, call_records)
        opener = HandoffOpener(sessions, state, history, self._registry, self._embedder)
        handoffs = Handoffs(sessions, history)
        eraser = Eraser(
            sessions, tool_runner, handoffs, questions, CallEraser(call_log, segments, self._runs)
        )

        # Warmline's own tools use the parts above, so they join the registry last, as a server would.
        own_backend = OwnBackend(self._runs, results, self._search, self._memory, facts, questions)
        self._registry.register_own(own_backend, own_tools())

        # The handlers that the method table names.
        self._authenticator = Authenticator(handoffs)
        tools = ToolHandlers(self._registry, self._search, self._dispatcher, results)
        handlers = [
            ConnectionHandlers(
                self._authenticator, store, self._registry, lambda: self._config, instance, RESEND_RULES
            ),
            AdminHandlers(
                self,
                lambda: self._config,
                secrets,
                self._registry,
                self._memo,
                archive,
                store,
                questions,
                epochs,
            ),
            LoginHandlers(self._logins, self._registry, secrets),
            QuestionHandlers(questions),
            CallHandlers(call_log, segments, self._runs, questions, secrets, self._settings),
            tools,
            ResultHandlers(results),
            RunHandlers(self._runs, results),
            SessionHandlers(
                sessions, history, forks, loader, self._compactor, tool_runner, questions, eraser
            ),
            StateHandlers(state, self._state_watches, sessions),
            ContextHandlers(sessions, assembler, assemblies, explainer, transcripts),
            MemoryHandlers(self._memory, facts, sessions, eraser),
            HandoffHandlers(opener, handoffs, sessions, assembler),
        ]
        self._requests = RequestHandler(handlers, secrets, settings)
        direct = DirectCalls(self._dispatcher, call_log, self._requests)

        # Listeners. Those for HTTP are made when they are needed, since most daemons have none.
        self._gateway = Gateway(
            self._requests, self._dispatcher, direct, own_backend, self._settings, self._questions
        )
        door = DirectDoor(direct, self._requests, tools)
        self._unix = UnixListener(self._requests, self._gateway, door, settings.socket, self._limits)
        self._http: HttpListener | None = None
        self._dashboard: HttpListener | None = None

        # Background work.
        self._recovery = upkeep.Recovery(
            keys, self._dispatcher, self._runs, self._compactor, handoffs, sessions, questions
        )
        self._sweeper = upkeep.RetentionSweeper(
            store, self._runs, keys, results, archive, assemblies, self._memory, questions, segments
        )
        self._background = Tasks()

        self._opening_dashboard = asyncio.Lock()
        self._reloading = asyncio.Lock()
        self._stopping = False

    @property
    def url(self) -> str | None:
        return self._http.url if self._http else None

    async def start(self) -> None:
        config = self._config
        if left := self._children.sweep():
            _log.warning("ended processes left by a daemon that was killed", count=left)
        if config.settings.traces:
            tracing.active = tracing.Tracing(config.settings.traces.endpoint)
        self._apply(config)
        await self._recovery.recover()
        if config.settings.http:
            self._http = await self._listen(config.settings.http)
        await self._unix.start()
        self._background.spawn(self._logins.watch())
        self._background.spawn(
            upkeep.run_periodically(
                self._recovery, self._sweeper, self._memory, self._questions, self._settings
            )
        )
        self._background.spawn(upkeep.free_memory_periodically(self._memo))
        _log.info(
            "started", version=__version__, pid=os.getpid(), config=config.path, socket=config.settings.socket
        )

    async def reload(self, env: dict[str, str]) -> Object:
        """Read the config again, with those variables set from now on. A bad file changes nothing."""
        async with self._reloading:
            environment = self._config.environment | env
            config = await asyncio.to_thread(load, self._config.path, self._config.private, environment)
            for key in _FIXED:
                if _setting(config, key) != _setting(self._config, key):
                    raise BadFile(
                        f"{config.where(*key)} cannot change in a running daemon. Restart it instead."
                    )
            if self._stopping:
                raise Unavailable("The daemon is stopping.")
            changes = self._apply(config)
            _log.info("reloaded", **changes)
            return changes

    def reload_soon(self) -> None:
        self._background.spawn(self._reload_or_log())

    async def open_dashboard(self) -> Object:
        """An address and a one-time code. Opens a loopback listener if the config gives none."""
        async with self._opening_dashboard:
            if self._http and self._http.is_local:
                listener = self._http
            else:
                if self._dashboard is None:
                    self._dashboard = await self._listen(_for_dashboard(self._settings()))
                listener = self._dashboard
        return {"url": listener.url, "code": listener.new_dashboard_code()}

    async def stop(self, stop_now: asyncio.Event) -> None:
        """Let work in flight finish, for `drain` at most or until `stop_now`; then end every child."""
        _log.info("stopping")
        self._stopping = True
        self._requests.refuse_new_work()
        self._unix.stop_accepting()
        self._questions.stop_waiting()
        self._logins.stop_waiting()
        self._background.cancel()
        drained = asyncio.create_task(self._drain())
        interrupted = asyncio.create_task(stop_now.wait())
        timeout = self._settings().drain
        await asyncio.wait([drained, interrupted], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        interrupted.cancel()
        await self._runs.close()
        self._unix.cancel_requests()
        self._gateway.inputs.close()
        await self._registry.close()
        await self._logins.close()
        await asyncio.wait([drained, interrupted], timeout=5)
        self._dispatcher.cancel_tasks()
        self._compactor.tasks.cancel()
        await self._call_log.close()
        await self._questions.close()
        await self._state_watches.close()
        await self._background.wait()
        await self._unix.close()
        for listener in filter(None, (self._http, self._dashboard)):
            await listener.close()
        await self._search.close()
        await self._memory.close()
        await self._embedder.close()
        workers.pool.close()
        await asyncio.to_thread(self._children.sweep)
        if tracing.active:
            await asyncio.to_thread(tracing.active.close)
        _log.info("stopped")

    def _settings(self) -> Settings:
        return self._config.settings

    def _limits(self) -> Limits:
        return self._config.settings.limits

    async def _listen(self, settings: Http) -> HttpListener:
        from warmline.listeners.http import HttpListener

        listener = HttpListener(
            settings,
            self._requests,
            self._gateway,
            self._authenticator,
            self._limits,
            lambda: self._metrics.render(),
        )
        await listener.start(self._config.where("http", "listen"))
        return listener

    @cached_property
    def _metrics(self) -> Metrics:
        """Made at the first scrape, so that start-up does not wait for the import of prometheus_client."""
        from warmline.listeners.metrics import Metrics

        return Metrics(self._requests, self._registry, self._memo, self._runs, self._questions)

    def _apply(self, config: Config) -> Object:
        """Make this the config of every part. Returns which servers were added, changed and removed."""
        settings = config.settings
        self._protect(config)
        tokens = self._authenticator.configure(settings.http, settings.state_dir)
        self._secrets.add(tokens)
        if self._http and settings.http:
            self._http.reconfigure(settings.http)
        if self._dashboard:
            self._dashboard.reconfigure(_for_dashboard(settings))
        if self._settings().gateway != settings.gateway:
            self._registry.announce(OWN_SERVER, "notifications/tools/list_changed", {})
        self._config = config
        self._secrets.add(config.secrets)
        self._embedder.configure(settings.memory.embeddings, config.base)
        self._dispatcher.set_quarantine(settings.memo.quarantine)
        self._memo.resize(settings.memo.max_size)
        self._children.inherit_from = config.environment
        self._shared_settings.limits = settings.limits
        self._shared_settings.where = config.where
        self._log.apply(settings.log)
        for problem in describe_dead(config, dead_globs(settings)):
            _log.warning("a rule or grant does nothing", error=problem)
        self._requests.configure(settings)
        self._call_log.configure(settings)
        self._registry.drain = settings.drain
        workers.pool.seconds = settings.limits.work
        workers.pool.largest = settings.limits.message
        busy_poll.enabled = settings.busy_poll
        self._registry.set_rules(settings.tools)
        return self._registry.configure(settings.servers)

    def _protect(self, config: Config, *new_workspaces: str) -> None:
        running = [source.server for source in self._registry.sources.values()]
        workspaces = [*new_workspaces, *self._registry.workspace_folders()]
        protect(config, [*config.settings.servers.values(), *running], workspaces)

    async def _drain(self) -> None:
        # Runs stop starting steps at half time, so that the deadline catches no write in flight.
        await asyncio.gather(self._requests.wait_drained(), self._runs.drain(self._settings().drain / 2))

    async def _reload_or_log(self) -> None:
        try:
            await self.reload({})
        except WarmlineError as error:
            _log.error("reload refused; nothing changed", error=error.message)


def _for_dashboard(settings: Settings) -> Http:
    """It names the config's tokens so that a reload which withdraws one ends its connections here too."""
    return Http(listen="127.0.0.1:0", tokens=settings.http.tokens if settings.http else None)


def _setting(config: Config, key: tuple[str, ...]) -> object:
    found: object = config.settings
    for name in key:
        found = getattr(found, name, None)
    return found
