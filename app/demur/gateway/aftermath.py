"""What follows a reply once its client has it: a shadow trial's check, the metrics and the record."""

import asyncio
import logging
from collections.abc import Mapping

from demur.audit.folder import Folder
from demur.audit.recorder import Recorder
from demur.core.errors import log_unforeseen
from demur.gateway.exchange import Exchange
from demur.gateway.metrics import Metrics
from demur.guard.guard import Guard

log = logging.getLogger(__name__)

MAX_PENDING = 512
_SECONDS_TO_WRITE = 5


class Aftermath:
    def __init__(self, guard: Guard, metrics: Metrics) -> None:
        audit = guard.settings.audit
        self._recorder = Recorder(guard, Folder.create(audit)) if audit else None
        self._guard = guard
        self._metrics = metrics
        self._pending: set[asyncio.Task[None]] = set()
        if self._recorder:
            metrics.watch(self._recorder.writer)

    def will_record(self) -> bool:
        return bool(self._recorder and self._recorder.is_sampled())

    def follow(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        is_shadow = any(traced.plan and traced.plan.is_shadow for traced in exchange.traces)
        if not is_shadow:
            self._metrics.count_checks(exchange)
        if not (exchange.has_reply and (is_shadow or exchange.is_recorded)):
            return
        if len(self._pending) < MAX_PENDING:
            task = asyncio.create_task(self._follow(exchange, headers, is_shadow=is_shadow))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)
        else:
            self._lose(exchange, "their checks do not keep up")

    async def aclose(self, grace: float) -> None:
        if self._pending:
            await asyncio.wait(self._pending, timeout=grace)
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)
        if self._recorder:
            await asyncio.to_thread(self._recorder.writer.close, _SECONDS_TO_WRITE)

    async def _follow(self, exchange: Exchange, headers: Mapping[str, str], *, is_shadow: bool) -> None:
        try:
            if is_shadow:
                for traced in exchange.traces:
                    await self._guard.check_in_shadow(traced)
                self._metrics.count_checks(exchange)
            if self._recorder and exchange.is_recorded:
                error = exchange.error.code if exchange.error else None
                await self._recorder.record(exchange.traces, exchange.reply_id, exchange.time, headers, error)
        except asyncio.CancelledError:
            self._lose(exchange, "the gateway stopped before their checks ended")
            raise
        except Exception as error:
            log_unforeseen(log, error)
            self._lose(exchange, "the gateway failed")

    def _lose(self, exchange: Exchange, why: str) -> None:
        if self._recorder and exchange.is_recorded:
            self._recorder.writer.lose("backlog", sum(len(each.choices) for each in exchange.traces), why)
        else:
            log.warning("A reply of the shadow trial was not checked: %s.", why)
