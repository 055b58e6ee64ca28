"""One HTTP request: a dialect's way to the guard, and what the log and the metrics are told of it."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime

from demur.core.errors import DemurError, log_unforeseen
from demur.core.messages import JsonObject
from demur.guard.choice import Release
from demur.guard.given import check_reply
from demur.guard.guard import Guard, GuardEvent
from demur.guard.plan import Plan
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript

log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, guard: Guard, *, is_recorded: bool) -> None:
        self.id = self.reply_id = uuid.uuid4().hex
        self.time = datetime.now(UTC)
        self.is_recorded = is_recorded
        self.settings = guard.settings
        self.prompts: list[list[Transcript]] = []  # for each prompt, those of its choices
        self._asked_models: list[str | None] = []
        self.error: DemurError | None = None
        self.first_text_seconds: float | None = None
        self.usages: dict[int, JsonObject] = {}  # the engine's last count, by prompt
        self.finish_reasons: list[str] = []
        self.interruption: asyncio.Future[DemurError] = asyncio.Future()
        self._guard = guard
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def transcripts(self) -> list[Transcript]:
        return [transcript for choices in self.prompts for transcript in choices]

    @property
    def plan(self) -> Plan | None:
        return next((transcript.plan for transcript in self.transcripts), None)

    @property
    def engine_model(self) -> str | None:
        """The engine's model for the request, even if that was refused before it had a plan."""
        if plan := self.plan:
            return plan.generation.model
        return self._guard.catalog.listed_model(self._asked_models[0]) if self._asked_models else None

    def name_reply(self, prefix: str) -> str:
        self.reply_id = prefix + self.id
        return self.reply_id

    async def model_name(self, asked: str | None) -> str:
        return asked or await self._guard.catalog.default_name()

    async def reply(
        self, request: GuardRequest, plan: Plan | None = None
    ) -> AsyncGenerator[GuardEvent, None]:
        """A caller that brings its own plan can replay the transcript afterwards."""
        self._asked_models.append(request.model)
        number = len(self.prompts)
        self.prompts.append([])
        async with aclosing(
            self._guard.reply(
                request, self.prompts[-1], keeps_text=bool(plan), is_recorded=self.is_recorded, plan=plan
            )
        ) as events:
            async for event in events:
                if self.first_text_seconds is None and isinstance(event, Release) and event.delta.text:
                    self.first_text_seconds = self.seconds
                if isinstance(event, Release):
                    if event.delta.finish_reason:
                        self.finish_reasons.append(event.delta.finish_reason)
                elif event.usage:
                    self.usages[number] = event.usage
                yield event

    async def check(self, request: GuardRequest, reply: str) -> JsonObject:
        """It leaves no transcript: given text is never recorded, or counted as the model's."""
        self._asked_models.append(request.model)
        return await check_reply(self._guard, request, reply)

    def interrupt(self, error: DemurError) -> None:
        if not self.interruption.done():
            self.interruption.set_result(error)

    def failed(self, error: Exception) -> DemurError:
        """Notes the error, and returns what the client is told. An unforeseen one is hidden from it."""
        if not isinstance(error, DemurError):
            log_unforeseen(log, error)
            error = DemurError("The gateway failed. Its log has the cause.")
        self.error = error
        return error
