"""Prometheus metrics. Every label's values are bounded: no client can choose one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from operator import add
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from demur.audit.writer import Loss, Writer
from demur.core.errors import DemurError, EngineError
from demur.gateway.admission import Admission
from demur.gateway.exchange import Exchange
from demur.gateway.workers import Peers
from demur.guard.models import Catalog
from demur.guard.transcript import Transcript
from demur.policy.report import Note, SkipReason, Status

ROUTES = {"/v1/chat/completions": "chat", "/v1/completions": "completions", "/v1/responses": "responses"}
ROUTES["/v1/preview"] = "chat"  # the playground's
_UNKNOWN = "unknown"
_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160)
_OUTCOMES = ("confident", "doubtful", "withheld")
_NOT_SUMMED: dict[str, Callable[[float, float], float]] = {
    "demur_engine_up": lambda first, _: first,
    "demur_profile_mismatch": max,
    "process_start_time_seconds": min,
}
_ENGINE_CODES = ("engine_error", "engine_unavailable", "engine_timeout")


class Metrics:
    def __init__(self, catalog: Catalog, admission: Admission, peers: Peers | None) -> None:
        self._peers = peers
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._catalog = catalog
        self._series: list[tuple[Counter | Histogram, Sequence[Sequence[str]]]] = []
        self._models: set[str] = set()

        self._requests = self._counter(
            "requests",
            "Requests for a reply, by how they ended.",
            ("route", "status"),
            list(product(ROUTES.values(), ("200", "500", "502", "503", "504"))),
        )
        self._replies = self._counter_by("replies", "Finished choices.", "status", get_args(Status))
        self._skips = self._counter_by("skips", "Replies left unchecked.", "reason", get_args(SkipReason))
        self._estimated = self._counter_by(
            "estimated_replies", "Replies outside their profile's promise.", "reason", get_args(Note)
        )
        self._certified = self._counter("certified_replies", "Replies under their profile's promise.")
        self._engine_errors = self._counter_by(
            "engine_errors", "Requests that the engine failed.", "code", _ENGINE_CODES
        )
        self._checked = self._counter("fragments_checked", "Fragments that were scored.")
        self._doubtful = self._counter(
            "fragments_doubtful", "Fragments under the threshold, under any action."
        )
        self._withheld = self._counter(
            "fragments_withheld", "Fragments kept from a client, whole or in part."
        )
        self._fields = self._counter_by("fields", "Values of JSON and of tool calls.", "outcome", _OUTCOMES)
        self._held_calls = self._counter("held_calls", "Tool calls that were not sent.")
        self._abstentions = self._counter("model_abstentions", "Replies in which an adapter abstained.")
        self._discarded = self._counter_by(
            "discarded_replies", "Replies given up at their first doubt.", "action", ("replace", "escalate")
        )
        self._fallback_failures = self._counter("fallback_failures", "Escalations that gave no answer.")
        self._check_tokens = self._counter("check_tokens", "Tokens read and written for checks.")
        self._check_failures = self._counter("check_failures", "Replies whose check could not be made.")
        self._confidence = self._histogram("fragment_confidence", "Each fragment's confidence.", _SHARES)
        self._threshold = self._histogram("fragment_threshold", "The threshold that each one met.", _SHARES)
        self._first_text = self._histogram(
            "time_to_first_text_seconds", "From a request to the release of its first text.", _SECONDS
        )
        self._check_time = self._histogram("check_seconds", "A request's time in checks.", _SECONDS)
        open_streams = self._gauge(
            "open_streams", "Requests that are waiting or in progress, streamed or not."
        )
        open_streams.set_function(lambda: len(admission.open))
        self._registry.register(_DelayedRequests(admission))
        self._engine_up = self._gauge("engine_up", "Whether the engine answered at this scrape.")
        self._mismatch = self._gauge(
            "profile_mismatch", "Whether the weights differ from the profile's.", "model_name"
        )
        self._open(_UNKNOWN)

    async def scrape(self) -> bytes:
        try:
            await self._catalog.refresh()
            self._engine_up.set(1)
        except DemurError:
            self._engine_up.set(0)
        if not self._peers:
            return self.own()
        return generate_latest(_Combined([self.own(), *await self._peers.others_metrics()]))

    def own(self) -> bytes:
        """The metrics of this worker alone."""
        for model in self._catalog.engine_models:
            self._open(model)
            self._mismatch.labels(model).set(self._catalog.profiles.is_mismatched(model))
        return generate_latest(self._registry)

    def watch(self, writer: Writer) -> None:
        self._registry.register(_AuditCounts(writer))

    def count_request(self, exchange: Exchange, route: str, status: int) -> None:
        model = exchange.engine_model or _UNKNOWN
        self._requests.labels(model, route, status).inc()
        if isinstance(exchange.error, EngineError):
            self._engine_errors.labels(model, exchange.error.code).inc()
        if exchange.first_text_seconds is not None:
            self._first_text.labels(model).observe(exchange.first_text_seconds)

    def count_checks(self, exchange: Exchange) -> None:
        model = exchange.engine_model or _UNKNOWN
        choices = exchange.transcripts
        for choice in choices:
            self._count_choice(model, choice)
        if seconds := sum(choice.check_seconds for choice in choices):
            self._check_time.labels(model).observe(seconds)

    def _count_choice(self, model: str, choice: Transcript) -> None:
        confidence, threshold = self._confidence.labels(model), self._threshold.labels(model)
        for decision in choice.decisions:
            confidence.observe(decision.confidence)
            threshold.observe(decision.threshold)
            if decision.is_field:
                outcome = (
                    "withheld"
                    if decision.is_withheld
                    else "doubtful"
                    if decision.is_doubtful
                    else "confident"
                )
                self._fields.labels(model, outcome).inc()
        self._held_calls.labels(model).inc(0 if choice.plan.is_shadow else choice.held_calls)
        self._checked.labels(model).inc(len(choice.decisions))
        self._doubtful.labels(model).inc(sum(decision.is_doubtful for decision in choice.decisions))
        self._withheld.labels(model).inc(sum(decision.is_withheld for decision in choice.decisions))
        self._check_tokens.labels(model).inc(choice.budget.tokens)
        self._check_failures.labels(model).inc(choice.has_failed)
        self._fallback_failures.labels(model).inc(choice.fallback_failed)
        if choice.was_discarded:
            self._discarded.labels(model, choice.plan.policy.action).inc()
        if not (report := choice.report):
            return
        self._replies.labels(model, report.status).inc()
        self._certified.labels(model).inc(report.calibration == "certified")
        self._abstentions.labels(model).inc(any(span.source == "model" for span in report.spans))
        if report.status == "skipped":
            self._skips.labels(model, report.reason).inc()
        elif report.calibration == "estimated":
            for note in report.notes:
                self._estimated.labels(model, note).inc()

    def _open(self, model: str) -> None:
        """Starts a model's series at 0. Prometheus sees no increase in one that first appears at 1."""
        if model not in self._models:
            self._models.add(model)
            for metric, series in self._series:
                for values in series:
                    metric.labels(model, *values)

    def _counter(
        self, name: str, meaning: str, labels: Sequence[str] = (), series: Sequence[Sequence[str]] = ((),)
    ) -> Counter:
        counter = Counter(f"demur_{name}", meaning, ("model_name", *labels), registry=self._registry)
        self._series.append((counter, series))
        return counter

    def _counter_by(self, name: str, meaning: str, label: str, values: Sequence[str]) -> Counter:
        return self._counter(name, meaning, (label,), [(value,) for value in values])

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
        histogram = Histogram(
            f"demur_{name}", meaning, ["model_name"], buckets=buckets, registry=self._registry
        )
        self._series.append((histogram, [()]))
        return histogram

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"demur_{name}", meaning, labels, registry=self._registry)


class _Combined(Collector):
    """The metrics of several workers as one set. The first is of the worker that has asked the engine."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self._texts = texts

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        samples: dict[tuple[str, ...], tuple[str, Sample]] = {}
        for family in (
            each for text in self._texts for each in text_string_to_metric_families(text.decode())
        ):
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            combine = _NOT_SUMMED.get(family.name, add)
            for sample in family.samples:
                key = sample.name, *sample.labels.values()
                value = combine(samples[key][1].value, sample.value) if key in samples else sample.value
                samples[key] = family.name, sample._replace(value=value)
        for name, sample in samples.values():
            families[name].samples.append(sample)
        return families.values()


class _DelayedRequests(Collector):
    def __init__(self, admission: Admission) -> None:
        self._admission = admission

    def collect(self) -> Iterator[Metric]:
        meaning = "Requests that had to wait for the audit record or the shadow checks to catch up."
        yield CounterMetricFamily("demur_delayed_requests", meaning, self._admission.delayed)


class _AuditCounts(Collector):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("demur_audit_records", "Records written.", self._writer.written)
        lost = CounterMetricFamily("demur_audit_lost", "Records lost to a fault.", labels=["reason"])
        for reason in get_args(Loss):
            lost.add_metric([reason], self._writer.lost[reason])
        yield lost
