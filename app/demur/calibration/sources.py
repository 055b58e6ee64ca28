"""Makes a labelled sample: of the judged answers to a file's rows, or of a record's labelled claims."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TypeVar, cast, get_args

from demur.audit.capture import transcript_of
from demur.audit.draws import TUNING_SHARE
from demur.audit.labels import LabelledClaim, LabelledSheet
from demur.audit.record import ModelSnapshot, Record
from demur.calibration.certificate import NotCertifiedError, certify_in_groups, certify_in_order
from demur.calibration.sample import Goal, LabelledReply, LabelledSample
from demur.core.errors import DataError
from demur.core.messages import prompt_digest, system_prompt
from demur.datasets.answers import Answer, draws_of, request_for
from demur.datasets.rows import Row
from demur.datasets.runner import Runner
from demur.engines.probes import identify
from demur.policy.policy import ActionName, EnforcedAction, Kind, MethodName
from demur.policy.profile import Fingerprint, Traffic, sampling_of
from demur.signals.methods import COSTLY, METHODS

Common = TypeVar("Common")


def require_fit_for(rows: Sequence[Row], goal: Goal, *, own_replies: bool) -> None:
    """Refuses rows that cannot give a profile, before any model is loaded."""
    ready = [row for row in rows if row.reply is not None]
    if 0 < len(ready) < len(rows):
        raise DataError(
            f"{ready[0].place} has a `reply`, and other rows have none. Give every row a reply, or add "
            "`--column reply=` to generate them all."
        )
    if ready and goal.max_error and not own_replies:
        raise DataError(
            "The file already has replies, and a certificate holds only for the model that wrote them. "
            "If the served model wrote them at this --temperature, add --own-replies."
        )


async def sample_of_rows(runner: Runner, rows: Sequence[Row], goal: Goal) -> list[LabelledSample]:
    """One for each kind of request."""
    judged = await runner.answers(await _untrained(runner, rows))
    kinds = {kind: [answer for answer in judged if answer.plan.kind == kind] for kind in get_args(Kind)}
    if "grounding" in (goal.signals or ()) and not kinds["passages"]:
        raise DataError("The signal `grounding` needs passages, and no row has any.")
    return [
        await sample_of_answers(runner, kind, answers, goal) for kind, answers in kinds.items() if answers
    ]


async def sample_of_answers(
    runner: Runner, kind: Kind, judged: Sequence[Answer], goal: Goal
) -> LabelledSample:
    # A profile may override an abstention, and a row that is there ten times is no more evidence than once.
    contents = [
        ((repr(each.plan.request.messages), each.text), each) for each in (a.resumed or a for a in judged)
    ]
    repeats, answers = Counter(content for content, _ in contents), dict(contents)
    runner.left_out += Counter(repeat=len(judged) - len(answers))
    drawn = sorted(
        zip(draws_of(list(answers.values())), answers, strict=True), key=lambda pair: (pair[0], pair[1][1])
    )
    replies = [
        LabelledReply(answers[key].transcript, answers[key].verdicts, draw, repeats[key])
        for draw, key in drawn
    ]
    tuning = [reply for reply in replies if not goal.max_error or reply.draw < TUNING_SHARE]

    plans, guard = [answer.plan for answer in answers.values()], runner.guard
    # A signal that waits for the reply's end would keep it from streaming.
    usual = [name for name in COSTLY if not METHODS[name].waits_for_reply]
    signals = [name for name in (usual if goal.signals is None else goal.signals) if _suits(name, kind)]
    model = _telling(await identify(guard.engines.served, plans[0].generation.model))
    name = guard.settings.checker if signals else None
    checker = _telling(await identify(guard.engines.asked, name)) if name else None
    judges = sorted({runner.panel.name_for(answer.row) for answer in answers.values()})
    judge_model = (
        guard.settings.judge_model if {"model", "steps", "math", "entailment"} & set(judges) else None
    )
    return LabelledSample(
        tuning,
        replies[len(tuning) :],
        partial(certify_in_groups, ", ".join(judges) + (f" ({judge_model})" if judge_model else "")),
        ModelSnapshot.of(guard, model, checker),
        Traffic(
            system=_shared([system_prompt(plan.generation.messages) for plan in plans]),
            sampling=_shared([sampling_of(plan.generation.params) for plan in plans]),
        ),
        cast(EnforcedAction, (await runner.policy_for("logprob")).action),
        signals,
        runner,
        kind,
        has_logprobs=kind != "memory" or all(each.has_logprobs or not each.text for each in answers.values()),
        measured={"answers": len(tuning)},
    )


async def _untrained(runner: Runner, rows: Sequence[Row]) -> list[Row]:
    """An adapter does better on its training prompts than it will in service."""
    model = (await runner.target()).model
    trained_on = runner.training_prompts(model)
    kept = [
        row
        for row in rows
        if prompt_digest(request_for(row, runner.prompting, {}, runner.prompts).messages) not in trained_on
    ]
    if not kept:
        raise DataError(f"{model} was trained on every one of these prompts. Use other questions.")
    runner.left_out += Counter({"the adapter was trained on them": len(rows) - len(kept)})
    return kept


def sample_of_record(
    sheet: LabelledSheet, snapshots: Sequence[ModelSnapshot], goal: Goal, action: ActionName | None
) -> list[LabelledSample]:
    """One for each kind of request. Each row of the sheet is a reply with one label. Nothing is generated."""
    _require_certifiable(sheet, goal)
    _telling(snapshots[0].model)
    drawn = {claim.record.kind for claim in sheet.claims if claim.record} or {"memory"}
    return [_of_claims(sheet, kind, snapshots, goal, action) for kind in get_args(Kind) if kind in drawn]


def _of_claims(
    sheet: LabelledSheet,
    kind: Kind,
    snapshots: Sequence[ModelSnapshot],
    goal: Goal,
    action: ActionName | None,
) -> LabelledSample:
    split = sheet.draw.tuning if goal.max_error else len(sheet.claims)
    tuning, test = (
        [
            claim
            for claim in part
            if claim.label != "no claim"
            and not is_left_out(claim, goal)
            and (not claim.record or claim.record.kind == kind)  # an erased one may have been of any kind
        ]
        for part in (sheet.claims[:split], sheet.claims[split:])
    )
    records = [claim.record for claim in tuning + test if claim.record]
    recorded = _recorded_signals(records, snapshots)
    asked = None if goal.signals is None else [name for name in goal.signals if _suits(name, kind)]
    if missing := set(asked or ()) - set(recorded):
        raise DataError(
            f"`{min(missing)}` was not recorded for every fragment. Run a shadow trial with that method."
        )
    served = Counter(claim.record.policy.action for claim in sheet.claims if claim.record)
    actions = [
        name for name in (action, *dict(served.most_common()), "mask") if name in get_args(EnforcedAction)
    ]
    return LabelledSample(
        list(map(_labelled, tuning)),
        list(map(_labelled, test)),
        partial(certify_in_order, sheet),
        snapshots[0],
        Traffic(
            system=None,
            raw_prompts=_shared([record.is_raw for record in records]),
            system_digest=_shared([record.system for record in records]),
            sampling=_shared([sampling_of(record.params) for record in records]),
        ),
        cast(EnforcedAction, actions[0]),
        recorded if asked is None else asked,
        kind=kind,
        measured={"agreement": sheet.agreement.model_dump()}
        if sheet.agreement and not goal.max_error
        else {},
    )


def is_left_out(claim: LabelledClaim, goal: Goal) -> bool:
    """What followed a cut was never written, and a looser threshold would show it. The replies that escaped
    the cut are the confident ones, so they cannot stand for the others in a certificate."""
    return bool(claim.record and (claim.record.could_be_cut if goal.max_error else claim.record.was_cut))


def _require_certifiable(sheet: LabelledSheet, goal: Goal) -> None:
    draw = sheet.draw
    if draw.profile:
        raise DataError("The sheet holds only claims that a profile showed. Draw one without --profile.")
    if not goal.max_error:
        return
    if not draw.is_independent:
        raise NotCertifiedError(
            goal,
            f"The sheet has {len(draw.claims)} rows from {draw.chats} chats, and a certificate needs twice "
            "as many chats as rows. Record more traffic, or draw fewer rows.",
        )
    if {is_left_out(claim, goal) for claim in sheet.claims if claim.record} == {True}:
        raise NotCertifiedError(
            goal,
            "These replies were served under `cut`, so the doubtful ones are incomplete. "
            "Record new traffic with `demur serve --shadow --audit`.",
        )
    if len(sheet.claims) <= draw.tuning:
        raise NotCertifiedError(
            goal, f"The sheet's first {draw.tuning} rows are for tuning. Label the rows after them too."
        )


def _labelled(claim: LabelledClaim) -> LabelledReply:
    if not (record := claim.record):
        return LabelledReply(None, {0: "unscored"})
    # By its place in the text, since an earlier Demur may have cut the reply into other fragments.
    transcript, fragment = transcript_of(record), record.fragments[claim.fragment]
    middle = fragment.start + len(fragment.text) // 2
    at = sum(each.fragment.end <= middle for each in transcript.claims())
    return LabelledReply(transcript, {at: claim.verdict}, int(prompt_digest(record.messages), 16) / 16**16)


def _recorded_signals(records: Sequence[Record], snapshots: Sequence[ModelSnapshot]) -> list[MethodName]:
    """Those that rated every fragment, and did so in one way."""
    ways = [
        (each.checker and each.checker.name, each.entailment_model, each.samples, each.prompts)
        for each in snapshots
    ]
    scored = [each for record in records for each in record.fragments if each.confidence is not None]
    if not scored or _shared(ways) is None:
        return []
    rated = [{rating.signal for rating in fragment.signals} for fragment in scored]
    return [name for name in COSTLY if all(name in signals for signals in rated)]


def _suits(name: MethodName, kind: Kind) -> bool:
    return kind == "passages" or (kind == "memory" and not METHODS[name].needs_passages)


def _telling(fingerprint: Fingerprint) -> Fingerprint:
    if not fingerprint.matches(fingerprint):
        raise DataError(
            f"The engine lists no logprobs for {fingerprint.name}, so a profile could not recognise that "
            "model. Use an engine that returns top logprobs."
        )
    return fingerprint


def _shared(values: Sequence[Common]) -> Common | None:
    return values[0] if values and all(value == values[0] for value in values) else None
