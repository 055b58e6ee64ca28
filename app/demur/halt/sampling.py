"""Samples answers from the untuned model, splits them and has them judged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from demur.core.errors import ContextLengthError, DataError, RequestError
from demur.core.messages import Message, last_user_text, prompt_digest, text_of
from demur.engines.completion import Completed, complete
from demur.evaluation.answers import Answer, Asking, ready_made, request_for
from demur.evaluation.runner import Runner
from demur.grading.rows import Row
from demur.grading.verdicts import Verdict
from demur.guard.replay import fragments_of
from demur.halt.choices import DOMAINS, Domain, Sampling
from demur.halt.domains import reference_of
from demur.halt.samples import Piece, Sample, Sampled
from demur.halt.shots import Shots, with_shots
from demur.halt.statements import StatementSplitter

_OUR_CHAT = "a chat prompt"


class Asked(NamedTuple):
    row: Row
    domain: Domain


class _Prompt(NamedTuple):
    blank: Answer  # its row, request and plan
    domain: Domain

    @property
    def messages(self) -> list[Message]:
        return self.blank.request.messages


def chat_rows(runner: Runner, count: int, systems: Sequence[str]) -> list[Asked]:
    """Half have no system prompt. `systems` are those of the data, which must not come to mean "abstain"."""
    questions = sorted(runner.prompts.lines("halt_chat"), key=lambda text: prompt_digest([_user(text)]))
    generic = cycle(runner.prompts.lines("halt_systems") or [""])
    own = cycle(systems) if systems else generic
    return [
        Asked(Row(place=_OUR_CHAT, messages=_turns(next(turn), question)), "chat")
        for question, turn in zip(questions[:count], cycle([cycle([""]), own, cycle([""]), generic]))
    ]


async def sample_all(runner: Runner, rows: Sequence[Asked], sampling: Sampling) -> list[Sampled]:
    sampled: list[Sampled | None] = []
    for domain in DOMAINS:
        if prompts := [await _prompt(runner, row, domain) for row, own in rows if own == domain]:
            sampled += await _Sampler(runner, prompts, sampling).run()
    return [prompt for prompt in sampled if prompt]


async def _prompt(runner: Runner, row: Row, domain: Domain) -> _Prompt:
    asking = Asking() if row.place == _OUR_CHAT else runner.asking
    request = request_for(row, asking, {}, runner.prompts)
    plan = await runner.guard.plan(request)
    # A row with an answer is factual, whatever it looks like.
    plan = replace(plan, question=replace(plan.question, purpose="facts"))
    return _Prompt(Answer(row, request, plan, [], []), domain)


class _Sampler:
    """For the prompts of one domain."""

    def __init__(self, runner: Runner, prompts: Sequence[_Prompt], sampling: Sampling) -> None:
        self._runner, self._prompts, self._sampling = runner, prompts, sampling
        self._domain = prompts[0].domain
        pool = {
            prompt_digest(prompt.messages): (last_user_text(prompt.messages), reference)
            for prompt in prompts
            if (reference := reference_of(prompt.blank.row, self._domain))
        }
        self._shots = Shots(pool, 0 if self._domain == "chat" else sampling.shots)
        model = runner.guard.settings.checker or prompts[0].blank.plan.generation.model
        self._splitter = StatementSplitter(runner.engines.asked, model, runner.prompts)

    async def run(self) -> list[Sampled | None]:
        prompts = self._prompts
        order = sorted(
            range(len(prompts)), key=lambda at: self._shots.set_of(prompt_digest(prompts[at].messages))
        )
        replies = await self._runner.each(
            f"Sampling {self._domain}", self._replies, [prompts[at] for at in order]
        )
        answered = [(prompts[at], own) for at, own in sorted(zip(order, replies, strict=True)) if own]
        self._runner.left_out += Counter({"too long": len(prompts) - len(answered)})
        return await self._runner.each(f"Judging {self._domain}", self._judged, answered)

    async def _replies(self, prompt: _Prompt) -> list[Completed]:
        generation, sampling = prompt.blank.plan.generation, self._sampling
        if self._domain == "chat":
            params = generation.params | {"temperature": 0}
        else:
            params = generation.params | {
                "temperature": sampling.temperature,
                "n": sampling.samples,
                "seed": 0,
            }
        shots = self._shots.before(prompt_digest(prompt.messages))
        for count in range(len(shots), -1, -1):
            asked = replace(generation, messages=with_shots(prompt.messages, shots[:count]), params=params)
            try:
                completion = await complete(self._runner.engines.served.generate(asked))
            except ContextLengthError:
                continue
            except RequestError as error:
                raise DataError(f"The engine refuses {prompt.blank.row.place}. {error.message}") from None
            return [choice for _, choice in sorted(completion.choices.items())]
        return []

    async def _judged(self, answered: tuple[_Prompt, list[Completed]]) -> Sampled | None:
        prompt, replies = answered
        samples = [await self._sample(prompt, reply) for reply in replies]
        if self._domain == "chat" and not samples[0].is_whole:
            self._runner.left_out["the reply did not end"] += 1
            return None
        if self._domain != "chat" and not any(sample.is_graded for sample in samples):
            self._runner.left_out["the judge scored no sample"] += 1
            return None
        reference = _pieces(_read(prompt.blank, reference_of(prompt.blank.row, self._domain)), "right")
        turns = [turn | {"content": text_of(turn)} for turn in prompt.messages]
        return Sampled(domain=self._domain, messages=turns, reference=reference, samples=samples)

    async def _sample(self, prompt: _Prompt, reply: Completed) -> Sample:
        answer, is_whole = _read(prompt.blank, reply.answer), reply.finish_reason != "length"
        if self._domain == "chat":
            return Sample(pieces=[Piece(reply.answer, None)], is_whole=is_whole)
        if not is_whole:  # its last fragment broke off
            answer = replace(answer, fragments=answer.fragments[:-1])
        if self._domain == "biography":
            answer = _read(answer, await self._splitter.split(answer.question, answer.fragments))
        return Sample(pieces=_pieces(await self._runner.judged(answer), "unscored"), is_whole=is_whole)


def _read(answer: Answer, text: str) -> Answer:
    return replace(answer, fragments=fragments_of(ready_made(text), answer.plan))


def _pieces(answer: Answer, otherwise: Verdict) -> list[Piece]:
    pieces = []
    for at, claim in enumerate(answer.fragments):
        text = claim.fragment.text
        verdict = answer.verdicts.get(at, otherwise if claim.spans else None)
        pieces.append(Piece(text, verdict, claim.fragment.lead or len(text) - len(text.lstrip(" \t"))))
    return pieces


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _turns(system: str, question: str) -> list[Message]:
    return [{"role": "system", "content": system}, _user(question)] if system else [_user(question)]
