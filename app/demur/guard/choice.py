"""Checks one choice as it streams: the engine's deltas in, edited text and a report out."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from demur.core.errors import CheckError, RequestError
from demur.core.messages import JsonObject, merged_fields, whole_calls
from demur.engines.base import Delta
from demur.guard.logprobs import HeldLogprobs, with_rivals
from demur.guard.output import ChoiceOutput
from demur.guard.plan import DEFAULT_NOTICE, Plan
from demur.guard.request import skip_refused
from demur.guard.transcript import Transcript
from demur.policy.report import Note, Report, Status
from demur.signals.base import Assessment, Signal
from demur.signals.checker import CheckerClient
from demur.signals.field_request import forced_tool
from demur.signals.methods import SignalInputs, methods_used, open_signal
from demur.text.claims import Claim
from demur.text.reader import ReaderStep, ReplyReader, SkimReader

log = logging.getLogger(__name__)

_PASSED_WHOLE = ("refusal", "function_call")  # OpenAI's own, and no part of the prose
_DELTAS_AT_A_TIME = 64

OpenSignal = Callable[[Transcript], Signal]


@dataclass(frozen=True, slots=True)
class Release:
    """What the client may see. The report comes with the finish reason."""

    delta: Delta
    report: Report | None = None


def inputs_of(transcript: Transcript, checker: CheckerClient | None = None) -> SignalInputs:
    plan, evidence = transcript.plan, transcript.evidence if transcript.keeps_text else None
    return SignalInputs(
        plan.generation,
        plan.sources,
        plan.profile,
        evidence,
        checker,
        plan.policy.fields == "report",
        plan.question.purpose == "facts",
        plan.options.adapter_threshold,
    )


def signal_for(transcript: Transcript, checker: CheckerClient | None = None) -> Signal:
    """That of the plan's method. With no checker, the costly signals say again what the transcript holds."""
    return open_signal(transcript.plan.policy.method, inputs_of(transcript, checker))


async def check_again(transcript: Transcript, plan: Plan, open_signal: OpenSignal = signal_for) -> Transcript:
    """The same reply under the given plan. If its check fails, the new transcript has no report."""
    if plan.request.top_logprobs is not None:  # no client reads them, and a transcript has not kept them
        plan = replace(plan, request=replace(plan.request, top_logprobs=None))
    again = Transcript(plan, evidence=deepcopy(transcript.evidence))
    choice = ChoiceGuard(again, open_signal)
    try:
        for count, delta in enumerate(transcript.deltas, 1):
            if (release := await choice.feed(delta)) and release.report:
                break
            if count % _DELTAS_AT_A_TIME == 0:
                await asyncio.sleep(0)  # in a shadow trial, other replies are streaming
    except (CheckError, RequestError) as error:
        if error.code != "not_checkable" and error.status != CheckError.status:
            raise  # such as an engine that is away, which says nothing of this reply
    again.deltas = transcript.deltas
    return again


class ChoiceGuard:
    def __init__(self, transcript: Transcript, open_signal: OpenSignal = signal_for) -> None:
        plan = self._plan = transcript.plan
        self._transcript = transcript
        self._action = plan.action
        # An adapter's abstention is acted on even in a reply that nothing rates.
        self._reads_claims = not plan.skip or (plan.skip == "not_factual" and bool(plan.policy.halt))
        self._signal = None if plan.skip or plan.fault else open_signal(transcript)
        self._waits = bool(self._signal) and any(
            used.waits_for_reply for used in methods_used(plan.policy.method, plan.profile)
        )
        self._shows_reasoning = plan.options.shows_reasoning or not self._action.enforces
        rivals = plan.request.top_logprobs
        self._logprobs = HeldLogprobs(rivals) if self._action.enforces and rivals is not None else None
        self._reader = plan.reader() if self._reads_claims or self._logprobs else SkimReader()
        self._holds_plain_text = self._action.enforces and self._reads_claims and not self._logprobs
        self._output = ChoiceOutput(transcript, self._logprobs)
        self._waiting: list[Claim] = []  # for the signal
        self._reasoned: list[Claim] = []
        self._calls: list[JsonObject] = []  # their pieces
        # A call's pieces wait if its arguments may change or keep it from going out.
        may_change = (
            plan.options.hold_tools or plan.options.refuses_skips or forced_tool(plan.generation.params)
        )
        self._holds_calls = bool(may_change and self._action.enforces and not plan.skip)
        self._held: list[Release] = []  # under an action that holds the reply
        self._failure: str | None = None
        self._is_empty = True
        self._called_tools = self._called_function = self._has_answer = self._ends_in_reasoning = False

    async def feed(self, delta: Delta) -> Release | None:
        if self._transcript.keeps_text:
            self._transcript.deltas.append(
                replace(delta, logprob_entries=()) if delta.logprob_entries else delta
            )
        if not self._action.checks:
            return self._as_it_came(delta)
        flush = delta.ends_prose
        step = self._reader.feed(delta.text, delta.reasoning, delta.tokens, flush=flush)
        if flush:
            self._note_calls(delta)
        is_news = (
            flush or step.claims or step.reasoned or step.thinking or delta.reasoning or delta.message_fields
        )
        if self._holds_plain_text and not (is_news or self._is_empty):
            return None  # as for most tokens
        self._is_empty = self._is_empty and not (step.answer.strip() or delta.message_fields.get("refusal"))
        self._has_answer |= bool(step.answer or self._called_tools or not self._is_empty)
        self._ends_in_reasoning = delta.finish_reason == "length" and not self._has_answer
        text = self._output.counted(step.thinking) if self._shows_reasoning else ""
        if self._logprobs:
            self._logprobs.add(delta.logprob_entries)
            reasoned = step.reasoned if self._shows_reasoning else []
            for claim in reasoned if self._reads_claims else reasoned + step.claims:
                self._logprobs.note(claim, removed=())
        if not self._reads_claims:
            text += step.answer
        elif step.claims or step.reasoned or flush:
            text += await self._checked(step, flush=flush)
        if self._calls and not self._plan.skip and flush:
            delta, asking = await self._with_calls_checked(delta)
            text += asking
        if not self._action.enforces:
            return self._as_it_came(delta)
        return self._unless_doubtful(delta, text) if self._action.holds_reply else self._enforced(delta, text)

    @property
    def _has_ended(self) -> bool:
        return self._output.is_cut or (self._action.holds_reply and self._output.has_doubt)

    def _note_calls(self, delta: Delta) -> None:
        self._calls += (call for call in delta.tool_calls if call)
        self._called_tools |= delta.calls_tool
        self._called_function |= bool(delta.message_fields.get("function_call"))
        if self._called_function and self._plan.options.refuses_skips:
            raise skip_refused("tool_call")

    async def _checked(self, step: ReaderStep, *, flush: bool) -> str:
        self._waiting += step.claims
        self._reasoned += step.reasoned
        if self._waits and not flush:
            return ""
        text, claims, self._waiting = "", self._waiting, []
        # One at a time where the signal allows, so that a failure falls alike however the stream was cut.
        for group in [claims] if self._waits else [[claim] for claim in claims]:
            if group and not self._has_ended:
                assessment = await self._assess(group)
                for claim, ratings in zip(group, assessment.ratings, strict=True):
                    text += (
                        "" if self._has_ended else self._output.edit(claim, ratings, assessment.uncertainty)
                    )
        return text + self._output.flush() if flush else text

    async def _with_calls_checked(self, delta: Delta) -> tuple[Delta, str]:
        """With the text that asks for what a held call lacks. Calls are read once all of them are whole."""
        if not delta.finish_reason or self._has_ended:
            return replace(delta, tool_calls=()) if self._holds_calls else delta, ""
        assert isinstance(self._reader, ReplyReader)
        calls = whole_calls(self._calls)
        rated = [
            [(claim, (await self._assess([claim])).ratings[0] if claim.spans else ()) for claim in claims]
            for claims in self._reader.arguments(calls)
        ]
        sent, asking = self._output.calls(calls, rated)
        if not self._holds_calls:
            return delta, ""
        return replace(delta, tool_calls=sent, finish_reason=delta.finish_reason if sent else "stop"), asking

    async def _assess(self, claims: list[Claim]) -> Assessment:
        if not (self._plan.skip or self._failure):
            reasoned, self._reasoned, began = self._reasoned, [], time.perf_counter()
            try:
                if not self._signal:
                    raise CheckError(str(self._plan.fault))
                assessment = await self._signal.assess(claims, reasoned)
                self._output.notes += [assessment.note] if assessment.note else []
                return assessment
            except CheckError as error:
                self._transcript.has_failed = True
                if not self._plan.options.passes_failures:
                    raise
                log.warning("A reply passes unchecked: %s", error.own_words)
                self._failure = error.message
            finally:
                self._transcript.check_seconds += time.perf_counter() - began
        return Assessment([()] * len(claims))

    def _unless_doubtful(self, delta: Delta, text: str) -> Release | None:
        """The whole reply at its end, or the notice at its first doubt."""
        if not self._has_ended:
            release = self._enforced(delta, text)
            self._held += [release] if release else []
            return as_one_release(self._held) if release and release.report else None
        transcript, notice = self._transcript, self._plan.options.notice or DEFAULT_NOTICE
        self._output.discard()
        transcript.released = [notice] if transcript.keeps_text else []
        transcript.report = replace(self._report(), spans=[], fields=[])
        is_json = self._plan.question.forces_json or forced_tool(self._plan.generation.params)
        if is_json and self._plan.request.prompt is None:  # a raw prompt's reply has no `refusal`
            return Release(
                Delta(delta.index, finish_reason="stop", message_fields={"refusal": notice}),
                transcript.report,
            )
        return Release(Delta(delta.index, notice, finish_reason="stop"), transcript.report)

    def _as_it_came(self, delta: Delta) -> Release:
        if delta.logprob_entries and self._plan.skip != "off":  # the check may have asked for more of them
            rivals = self._plan.request.top_logprobs
            delta = replace(
                delta, logprob_entries=[] if rivals is None else with_rivals(delta.logprob_entries, rivals)
            )
        return self._released(delta)

    def _enforced(self, delta: Delta, text: str) -> Release | None:
        """A delta built anew, so that no field that could hold withheld text comes along."""
        finish_reason = "stop" if self._output.is_cut else delta.finish_reason
        reasoning_fields = delta.reasoning_fields if self._shows_reasoning and delta.reasoning else {}
        passed = () if self._output.is_cut else _PASSED_WHOLE
        whole = {name: delta.message_fields[name] for name in passed if delta.message_fields.get(name)}
        if not (text or finish_reason or delta.tool_calls or reasoning_fields or whole):
            return None
        return self._released(
            Delta(
                delta.index,
                text,
                tool_calls=() if self._output.is_cut else delta.tool_calls,
                finish_reason=finish_reason,
                logprob_entries=self._logprobs.release() if finish_reason and self._logprobs else [],
                reasoning_fields=reasoning_fields,
                message_fields=whole,
            )
        )

    def _released(self, delta: Delta) -> Release:
        if self._transcript.keeps_text:
            self._transcript.released.append(delta.text)
        if not delta.finish_reason:
            return Release(delta)
        self._transcript.report = self._report()
        return Release(delta, self._transcript.report)

    def _report(self) -> Report:
        policy, spans, confidence = self._plan.policy, self._output.spans, self._output.decider.weakest
        status: Status = "checked"
        skip = self._plan.skip
        if skip or (confidence is None and not self._failure):
            status, reason = "skipped", str(skip or "not_factual")
            if self._ends_in_reasoning:
                reason = "unfinished_reasoning"
            elif reason == "not_factual" and self._is_empty:
                reason = "tool_call" if self._called_tools else "empty"
            spans = [span for span in spans if span.source == "model"]
        elif self._failure:
            status, reason = "failed", self._failure
        else:
            reason = ", ".join(self._final_notes())
        is_checked = status == "checked"
        return Report(
            status=status,
            reason=reason or None,
            method=policy.method,
            action=policy.action,
            calibration="none"
            if not (is_checked and self._plan.profile)
            else "estimated"
            if reason
            else "certified",
            confidence=confidence if is_checked else None,
            threshold=policy.threshold,
            uncertainty=self._output.decider.uncertainty if is_checked else None,
            check_tokens=self._transcript.budget.tokens,
            spans=spans,
            fields=self._output.fields if is_checked else [],
        )

    def _final_notes(self) -> list[Note]:
        notes = list(dict.fromkeys(self._output.notes))
        if self._called_function:
            notes.append("unchecked_tool_call")
        elif self._called_tools and self._plan.kind != "fields" and "mixed_kinds" not in notes:
            notes.append("mixed_kinds")
        certificate = self._plan.profile.certificate if self._plan.profile else None
        if certificate and self._output.claim_count > (certificate.max_claims or math.inf):
            notes.append("too_many_claims")
        return notes


def as_one_release(held: Sequence[Release]) -> Release:
    """A whole choice as one step of a stream, in which each call needs its index."""
    whole = joined_releases(held)
    calls = [call | {"index": at} for at, call in enumerate(whole.delta.tool_calls)]
    return Release(replace(whole.delta, tool_calls=calls), whole.report)


def joined_releases(releases: Sequence[Release]) -> Release:
    deltas = [release.delta for release in releases]
    delta = Delta(
        index=deltas[0].index,
        text="".join(delta.text for delta in deltas),
        tool_calls=whole_calls(call for delta in deltas for call in delta.tool_calls),
        finish_reason=deltas[-1].finish_reason,
        logprob_entries=[entry for delta in deltas for entry in delta.logprob_entries],
        reasoning_fields=merged_fields((delta.reasoning_fields for delta in deltas), grows=(str, list)),
        message_fields=merged_fields((delta.message_fields for delta in deltas), grows=(str, list)),
        choice_fields=merged_fields((delta.choice_fields for delta in deltas), grows=(list,)),
    )
    return Release(delta, releases[-1].report)
