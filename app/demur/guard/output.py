"""Turns one choice's rated claims into what the client gets: text, tool calls, spans and fields."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from demur.core.errors import RequestError
from demur.core.messages import JsonObject
from demur.guard.logprobs import HeldLogprobs
from demur.guard.request import skip_refused
from demur.guard.transcript import Decision, RatedFragment, Transcript
from demur.policy.actions import Edit
from demur.policy.decision import Decider, Mark, Rating
from demur.policy.fields import FieldEditor
from demur.policy.report import ReportedField, ReportedSpan
from demur.signals.field_request import forced_tool, nodes_of, schema_of, tools_of
from demur.text.claims import Claim
from demur.text.json_leaves import has_stray_words
from demur.text.markdown import BlockKind


class ChoiceOutput:
    def __init__(self, transcript: Transcript, logprobs: HeldLogprobs | None) -> None:
        plan = self._plan = transcript.plan
        self._transcript = transcript
        self._logprobs = logprobs
        self._editor = plan.action.editor(plan.options.wording)
        self._json = self._field_editor(schema_of(plan.generation.params))
        self._unedited: deque[RatedFragment] = deque()  # which the editor of JSON holds
        self._call_fields: list[ReportedField] = []
        self._length = 0  # of the text so far, as the client gets it
        self.decider = Decider(plan.policy)
        self.spans: list[ReportedSpan] = []
        self.notes = list(plan.notes)
        self.claim_count = 0
        self.is_cut = False
        self.has_doubt = False  # of something that `mask` would withhold

    @property
    def fields(self) -> list[ReportedField]:
        return [*self._json.fields, *self._call_fields]

    def counted(self, text: str) -> str:
        self._length += len(text)
        return text

    def edit(self, claim: Claim, ratings: Sequence[Rating], uncertainty: float | None) -> str:
        """The text that can now go out."""
        decided = self._decided(claim, ratings, uncertainty)
        if claim.fragment.kind is not BlockKind.JSON or any(mark.stops for mark in decided.marks):
            return self._written(decided, self._editor.edit(claim, decided.marks))
        self._unedited.append(decided)
        text = ""
        for edit in self._json.add(claim, decided.marks):
            own = self._unedited.popleft()
            text += self._written(own, self._editor.passed(own.claim, edit))
        return text

    def flush(self) -> str:
        return self.counted(self._editor.flush())

    def discard(self) -> None:
        """Notes that none of the reply goes out, what had passed included."""
        transcript = self._transcript
        while self._unedited:
            own = self._unedited.popleft()
            self._note(own, [mark for mark in own.marks if mark.doubtful])
        transcript.was_discarded = transcript.was_cut = True
        if not self._plan.is_shadow:
            transcript.decisions = [each._replace(is_withheld=True) for each in transcript.decisions]
        self.notes.append("replaced")

    def calls(
        self, calls: Sequence[JsonObject], rated: Sequence[Sequence[tuple[Claim, Sequence[Rating]]]]
    ) -> tuple[list[JsonObject], str]:
        """The calls that go out, and the text that asks for the arguments of those that are held."""
        params, sent, asking = self._plan.generation.params, list[JsonObject](), list[str]()
        held_fields: list[list[ReportedField]] = []
        for call, claims in zip(calls, rated, strict=True):
            name = str(call["function"].get("name"))
            schema, may_hold = tools_of(params).get(name, {}).get("parameters"), self._plan.may_hold(name)
            is_reply = name == forced_tool(params) and not may_hold
            editor = self._field_editor(schema, is_reply=is_reply)
            decided = [self._decided(claim, ratings, None, is_reply=is_reply) for claim, ratings in claims]
            edits = [edit for each in decided for edit in editor.add(each.claim, each.marks)]
            is_held = may_hold and any(field.doubtful for field in editor.fields)
            for each, edit in zip(decided, edits, strict=True):
                self._note(each, [mark for mark in each.marks if mark.doubtful] if is_held else edit.removed)
            if is_held:
                declared = {key for node in nodes_of(schema) for key in node if key}
                asking += _arguments_to_ask(decided, declared)
                held_fields.append(
                    [
                        replace(each, withheld=each.doubtful, path=_known_part(each.path, declared))
                        for each in editor.fields
                    ]
                )
                continue
            self._call_fields += (replace(each, call=len(sent)) for each in editor.fields)
            arguments = (
                "".join(edit.text for edit in edits) if is_reply and edits else call["function"]["arguments"]
            )
            sent.append(call | {"index": len(sent), "function": call["function"] | {"arguments": arguments}})
        # Held calls are numbered after those that the client gets.
        self._call_fields += (
            replace(each, call=at) for at, own in enumerate(held_fields, len(sent)) for each in own
        )
        self._transcript.held_calls = len(held_fields)
        question = f"Before I do that, please give me: {', '.join(dict.fromkeys(asking))}." if asking else ""
        return sent, self.counted("\n\n" + question if question and self._length else question)

    def _field_editor(self, schema: object, *, is_reply: bool = True) -> FieldEditor:
        return FieldEditor(
            self._plan.options.marker, schema, enforces=is_reply and self._plan.action.edits_json
        )

    def _decided(
        self, claim: Claim, ratings: Sequence[Rating], uncertainty: float | None, *, is_reply: bool = True
    ) -> RatedFragment:
        marks = self.decider.decide(claim, ratings, uncertainty)
        self.has_doubt |= is_reply and any(mark.withheld for mark in marks)
        if ratings and bool(claim.fragment.leaf) != (self._plan.kind == "fields"):
            self.notes.append("mixed_kinds")
        return RatedFragment(claim, ratings, uncertainty, self.decider.uncertainty, marks)

    def _written(self, decided: RatedFragment, edit: Edit) -> str:
        for mark in edit.marks:
            is_gone = bool(edit.removed) and (mark.withheld or edit.ends_reply)
            # Under a lock, the sentence that a withheld span was held against would point at it.
            hides = is_gone and self._plan.options.is_locked
            self.spans.append(mark.reported(self._length, withheld=is_gone, with_evidence=not hides))
        self.is_cut = self._transcript.was_cut = edit.ends_reply
        if not (edit.ends_reply or decided.claim.fragment.leaf) and any(
            mark.doubtful and mark.is_code for mark in decided.marks
        ):
            self.notes.append("doubtful_code")
        self._note(decided, edit.removed)
        return self.counted(edit.text)

    def _note(self, decided: RatedFragment, removed: Sequence[Mark]) -> None:
        plan, transcript, claim, marks = self._plan, self._transcript, decided.claim, decided.marks
        if claim.fragment.leaf and not removed and any(mark.doubtful for mark in marks):
            if plan.options.refuses_skips and not (plan.action.holds_reply and self.has_doubt):
                raise RequestError(
                    "A doubtful value of the reply cannot be withheld, and this gateway passes none.",
                    code="not_checkable",
                )
            self.notes += ["doubtful_field"] if plan.action.enforces else []
        if claim.fragment.kind is BlockKind.JSON and has_stray_words(
            claim.fragment.text, claim.fragment.leaf
        ):
            if plan.options.refuses_skips:
                raise skip_refused("json")
            self.notes.append("unchecked_json")
        # All fields of a reply count as one answer.
        self.claim_count += bool(claim.spans) and not (claim.fragment.leaf and self.claim_count)
        if self._logprobs:
            is_call = claim.fragment.leaf and claim.fragment.leaf.call is not None
            self._logprobs.note(replace(claim, tokens=()) if is_call else claim, removed)
        if transcript.keeps_text:
            rated = decided._replace(removed=removed)
            transcript.fragments.append(rated.in_brief() if transcript.is_brief else rated)
        if marks and not plan.skip:
            weakest = min(marks, key=lambda mark: (not mark.doubtful, mark.confidence))
            is_withheld = bool(removed) and not plan.is_shadow
            transcript.decisions.append(
                Decision(
                    weakest.confidence,
                    weakest.threshold,
                    weakest.doubtful,
                    is_withheld,
                    bool(claim.fragment.leaf),
                )
            )


def _arguments_to_ask(decided: Sequence[RatedFragment], declared: set[str]) -> Iterator[str]:
    """By the names that the tool gives them. One that the model made up could itself be doubtful."""
    for each in decided:
        if (leaf := each.claim.fragment.leaf) and any(mark.doubtful for mark in each.marks):
            yield leaf.key if leaf.key in declared else "the details"


def _known_part(path: str, declared: set[str]) -> str:
    steps = takewhile(
        lambda step: (step.isdigit() and len(step) < 3) or step in declared, path.split("/")[1:]
    )
    return "".join(f"/{step}" for step in steps)
