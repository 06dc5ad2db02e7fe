"""Prometheus metrics. They are read from counters that the daemon keeps anyway, when asked for."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from warmline.api.request_handler import RequestHandler
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import Registry
from warmline.dispatch.reuse import ResultMemo
from warmline.dispatch.usage import BOUNDS, Usage
from warmline.runs.runs import Runs

MAX_TOOLS = 200
"""The first tools to be used get labels of their own, and the rest share `(other)`."""


class Metrics(Collector):
    def __init__(
        self, requests: RequestHandler, registry: Registry, memo: ResultMemo, runs: Runs, questions: Questions
    ) -> None:
        self._questions = questions
        self._requests = requests
        self._registry = registry
        self._memo = memo
        self._runs = runs
        self._labelled: set[str] = set()
        self._collectors = CollectorRegistry(auto_describe=False)
        self._collectors.register(self)
        ProcessCollector(namespace="warmline", registry=self._collectors)

    def render(self) -> bytes:
        return generate_latest(self._collectors)

    def collect(self) -> Iterator[Metric]:
        requests = self._requests
        memo = self._memo.statistics()
        servers = {name: server.status() for name, server in self._registry.sources.items()}
        yield _counter("requests", "Requests received", [], [((), requests.count)])
        yield _counter(
            "request_errors", "Requests that failed", ["kind"], _with_one_label(requests.failures.items())
        )
        yield _counter("runs", "Runs that ended here", ["status"], _with_one_label(self._runs.ended.items()))
        yield _counter("memo_hits", "Calls answered by the memo or an equal call", [], [((), memo["hits"])])
        yield _counter("memo_misses", "Memoizable calls that the memo lacked", [], [((), memo["misses"])])
        yield GaugeMetricFamily("warmline_memo_bytes", "The size of the memo", memo["size"])
        yield GaugeMetricFamily("warmline_requests_in_flight", "Requests being served", requests.in_flight)
        yield GaugeMetricFamily("warmline_runs_active", "Runs that this daemon drives", self._runs.active)
        yield GaugeMetricFamily(
            "warmline_questions_open", "Questions that wait for a person", self._questions.count_open()
        )
        yield GaugeMetricFamily("warmline_tasks", "Tasks on the event loop", len(asyncio.all_tasks()))
        for key, text in (("connections", "Open connections"), ("in_flight", "Calls in flight")):
            gauge = GaugeMetricFamily(f"warmline_server_{key}", text, labels=["server"])
            for name, status in servers.items():
                gauge.add_metric([name], status[key])
            yield gauge
        yield from self._tools()

    def _tools(self) -> Iterator[Metric]:
        groups: dict[tuple[str, str], list[Usage]] = defaultdict(list)
        for tool, usage in self._registry.usage.used():
            if len(self._labelled) < MAX_TOOLS:
                self._labelled.add(tool.name)
            label = tool.name if tool.name in self._labelled else "(other)"
            groups[tool.server, label].append(usage)
        labels = ["server", "tool"]
        latency = HistogramMetricFamily("warmline_call_seconds", "Attempts sent to a server", labels=labels)
        errors: Counter[tuple[str, ...]] = Counter()
        for key, usages in groups.items():
            counts = accumulate(map(sum, zip(*(usage.buckets for usage in usages), strict=True)))
            buckets = list(zip([*map(str, BOUNDS), "+Inf"], counts, strict=True))
            latency.add_metric(key, buckets, sum(usage.seconds for usage in usages))
            for usage in usages:
                errors.update({(*key, kind): count for kind, count in usage.errors.items()})
        yield latency
        hits = ((key, sum(usage.hits for usage in usages)) for key, usages in groups.items())
        yield _counter("call_hits", "Calls that got an earlier or equal call's answer", labels, hits)
        retries = ((key, sum(usage.retries for usage in usages)) for key, usages in groups.items())
        yield _counter("call_retries", "Attempts that repeated one already sent", labels, retries)
        yield _counter("call_errors", "Calls that failed", [*labels, "kind"], errors.items())


def _counter(
    name: str, text: str, labels: list[str], samples: Iterable[tuple[tuple[str, ...], int]]
) -> Metric:
    family = CounterMetricFamily(f"warmline_{name}", text, labels=labels)
    for key, value in samples:
        family.add_metric(key, value)
    return family


def _with_one_label(counts: Iterable[tuple[str, int]]) -> Iterator[tuple[tuple[str, ...], int]]:
    return (((label,), count) for label, count in counts)
