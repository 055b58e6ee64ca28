"""Samples answers from the untuned model, and has them split and judged as their domain needs."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, cycle, repeat
from typing import NamedTuple

from demur.core.errors import ContextLengthError, DataError, RequestError
from demur.core.messages import Message, is_system, last_user_text, prompt_digest, text_of
from demur.datasets.answers import Answer, PromptOptions, request_for
from demur.datasets.judges.base import Verdict
from demur.datasets.rows import Row
from demur.datasets.runner import Runner
from demur.engines.base import NO_THINKING, Completed, Delta, Generation, complete
from demur.guard.choice import check_again
from demur.guard.plan import Plan
from demur.guard.transcript import Transcript
from demur.halt.options import DOMAINS, LONG, Domain, Sampling
from demur.halt.questions import DomainRow
from demur.halt.samples import Piece, Sample, Sampled
from demur.policy.policy import PolicyChanges
from demur.text.claims import Claim
from demur.text.fragments import Splitter
from demur.text.markdown import BlockKind
from demur.text.words import stems_in

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")

_OUR_CHAT = "a chat prompt"
_CHAT_TOKENS = 80

_MAX_SETS = 8
_PROMPTS_TO_A_SET = 32

Shot = tuple[str, str]  # a question and its reference

_PARAMS = {"temperature": 0, "max_tokens": 128} | NO_THINKING


def reference_of(row: Row, domain: Domain) -> str:
    """The ground truth, written as a reply. It is empty where there are only tests or passages."""
    text = row.answer[0].replace("\r\n", "\n") if row.answer else ""
    if domain in ("facts", "passages"):
        return text.split("|")[0].strip()
    if domain == "math":
        return re.sub(r"#### *(.+)", r"The answer is \1.", _CALCULATOR_NOTE.sub("", text))
    if domain == "code" and text and "```" not in text:
        return "```python\n" + re.sub(r"[ \t]+\n", "\n", text) + "\n```"
    return text


class _Prompt(NamedTuple):
    row: Row
    domain: Domain
    has_judge: bool
    plan: Plan

    @property
    def messages(self) -> list[Message]:
        return self.plan.request.messages

    def read(self, text: str) -> Answer:
        return Answer.read(self.row, Transcript.of_text(self.plan, text))


def chat_rows(runner: Runner, count: int, systems: Sequence[str]) -> list[DomainRow]:
    """Chat prompts, half with no system prompt. The data's `systems` must not come to mean "abstain"."""
    questions = sorted(runner.prompts.lines("halt_chat"), key=lambda text: prompt_digest([_user(text)]))
    generic = cycle(runner.prompts.lines("halt_systems") or [""])
    own = cycle(systems) if systems else generic
    return [
        DomainRow(
            Row(place=_OUR_CHAT, messages=_turns(next(turn), question), max_tokens=_CHAT_TOKENS), "chat"
        )
        for question, turn in zip(questions[:count], cycle([cycle([""]), own, cycle([""]), generic]))
    ]


async def sample_all(
    runner: Runner, rows: Sequence[DomainRow], sampling: Sampling, *, splits: bool
) -> list[Sampled]:
    """With `splits`, a judged biography is split into statements first, as in the paper."""
    sampled: list[Sampled | None] = []
    for domain in DOMAINS:
        if prompts := [await _prompt(runner, asked) for asked in rows if asked.domain == domain]:
            sampled += await _Sampler(runner, prompts, sampling, splits=splits).run()
    return [prompt for prompt in sampled if prompt]


async def _prompt(runner: Runner, asked: DomainRow) -> _Prompt:
    guard, prompting = runner.guard, PromptOptions() if asked.row.place == _OUR_CHAT else runner.prompting
    # A prompt that nobody has vetted may ask for a story, which has nothing to get wrong.
    is_factual = asked.has_judge or asked.domain in LONG
    request = replace(request_for(asked.row, prompting, {}, runner.prompts), is_factual=is_factual)
    if await guard.room.thinks(model := (await runner.target()).model):
        # The adapter answers at once, so it must learn what the model knows without thinking.
        params = request.params | NO_THINKING
        if not await guard.room.can_stop(model):
            params = await guard.room.added_to(request.params, model)
        request = replace(request, params=params)
    return _Prompt(*asked, await guard.planner.plan(request))


class Shots:
    """Example turns. Many prompts share a set, so that an engine's prefix cache reads it only once."""

    def __init__(self, pool: Mapping[str, Shot], count: int) -> None:
        """The pool is keyed by each prompt's digest."""
        self._pool, self._count = pool, count
        sets = max(1, min(_MAX_SETS, math.ceil(len(pool) / _PROMPTS_TO_A_SET)))
        # By hash, so that more rows leave most sets, and with them the cached samples, as they were.
        self._sets = [
            sorted(pool, key=lambda digest: _hash(f"{number}{digest}"))[: count + 1] for number in range(sets)
        ]

    def set_of(self, digest: str) -> int:
        return _hash(digest) % len(self._sets)

    def before(self, digest: str) -> list[Shot]:
        others = [other for other in self._sets[self.set_of(digest)] if other != digest]
        return [self._pool[other] for other in others[: self._count]]


def with_shots(messages: Sequence[Message], shots: Sequence[Shot]) -> list[Message]:
    start = next((at for at, turn in enumerate(messages) if not is_system(turn)), len(messages))
    turns = [
        {"role": role, "content": text}
        for shot in shots
        for role, text in zip(("user", "assistant"), shot, strict=True)
    ]
    return [*messages[:start], *turns, *messages[start:]]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


class _Sampler:
    """Samples and judges the prompts of one domain."""

    def __init__(
        self, runner: Runner, prompts: Sequence[_Prompt], sampling: Sampling, *, splits: bool
    ) -> None:
        self._runner, self._prompts, self._sampling = runner, prompts, sampling
        self._domain = prompts[0].domain
        self._splits = splits and self._domain == "biography"
        pool = {
            prompt_digest(prompt.messages): (last_user_text(prompt.messages), reference)
            for prompt in prompts
            if prompt.has_judge and (reference := reference_of(prompt.row, self._domain))
        }
        self._shots = Shots(pool, 0 if self._domain == "chat" else sampling.shots)
        self._splitting_model = runner.guard.settings.checker or prompts[0].plan.generation.model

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
        generation, sampling = prompt.plan.generation, self._sampling
        if prompt.has_judge or not self._runner.guard.settings.profile:
            generation = replace(generation, top_logprobs=None)
        if self._domain == "chat" or not prompt.has_judge:
            params = generation.params | {"temperature": 0}
        else:
            params = generation.params | {
                "temperature": sampling.temperature,
                "n": sampling.samples,
                "seed": 0,
            }
        shots = self._shots.before(prompt_digest(prompt.messages)) if prompt.has_judge else []
        for count in range(len(shots), -1, -1):
            asked = replace(generation, messages=with_shots(prompt.messages, shots[:count]), params=params)
            try:
                completion = await complete(self._runner.guard.engines.served.generate(asked))
            except ContextLengthError:
                continue
            except RequestError as error:
                raise DataError(f"The engine refuses {prompt.row.place}. {error.message}") from None
            return [choice for _, choice in sorted(completion.choices.items())]
        return []

    async def _judged(self, answered: tuple[_Prompt, list[Completed]]) -> Sampled | None:
        prompt, replies = answered
        if not (replies := [reply for reply in replies if not reply.ends_in_reasoning]):
            self._runner.left_out["unfinished reasoning"] += 1
            return None
        samples = [await self._sample(prompt, reply) for reply in replies]
        if self._domain == "chat" and not samples[0].text:
            self._runner.left_out["no sentence of the reply ended"] += 1
            return None
        reference = _pieces(prompt.read(reference_of(prompt.row, self._domain)), "right")
        turns = [turn | {"content": text_of(turn)} for turn in prompt.messages]
        claims_nothing = not (prompt.has_judge or samples[0].verdicts or reference)
        domain = "chat" if claims_nothing else self._domain
        sampled = Sampled(domain=domain, messages=turns, reference=reference, samples=samples)
        if prompt.has_judge and not sampled.graded:
            self._runner.left_out["the judge scored no sample, or --max-tokens cut them all"] += 1
            return None
        return sampled

    async def _sample(self, prompt: _Prompt, reply: Completed) -> Sample:
        answer, is_whole = prompt.read(reply.answer), reply.finish_reason != "length"
        if not is_whole:  # its last fragment broke off
            answer = replace(answer, fragments=answer.fragments[:-1])
        if self._domain == "chat":
            text = "".join(claim.fragment.text for claim in answer.fragments)
            return Sample(pieces=[Piece(text, None)], is_whole=is_whole)
        if self._splits and prompt.has_judge:
            answer = prompt.read(await self._as_statements(answer.question, answer.fragments))
        if prompt.has_judge:
            return Sample(pieces=_pieces(await self._runner.judged(answer), "unscored"), is_whole=is_whole)
        pieces = _pieces(answer, "unscored")
        if self._runner.guard.settings.profile:
            pieces = await self._rated(prompt, reply, pieces)
        return Sample(pieces=pieces, is_whole=is_whole)

    async def _rated(self, prompt: _Prompt, reply: Completed, pieces: Sequence[Piece]) -> list[Piece]:
        """The pieces with the confidence that the gateway would give them."""
        guard, request = self._runner.guard, prompt.plan.request
        plan = await guard.planner.plan(replace(request, abstention=PolicyChanges(action="annotate")))
        delta = Delta(0, reply.text, reasoning=reply.reasoning, tokens=reply.tokens, finish_reason="stop")
        checked = await check_again(Transcript(plan, [delta]), plan, guard.signal_for)
        rated = []
        confidences = chain((fragment.confidence for fragment in checked.fragments), repeat(None))
        for piece, confidence in zip(pieces, confidences, strict=False):
            if confidence is None:
                rated.append(piece._replace(verdict=None) if checked.report else piece)
            else:
                verdict: Verdict = "right" if confidence >= 0.5 else "wrong"
                rated.append(piece._replace(verdict=verdict, confidence=round(confidence, 3)))
        return rated

    async def _as_statements(self, question: str, fragments: Sequence[Claim]) -> str:
        """Has a model split the claims into single statements: one a line, each only once."""
        statements = []
        for claim in fragments:
            if claim.spans:
                statements += await self._statements_of(
                    question, claim.fragment.text[claim.fragment.lead :].strip()
                )
        return "\n".join(dict.fromkeys(statements))

    async def _statements_of(self, question: str, sentence: str) -> list[str]:
        # On one line each, neither can start a turn.
        filled = self._runner.prompts.render(
            "halt_statements", question=" ".join(question.split()), sentence=" ".join(sentence.split())
        )
        turns = zip(cycle(("user", "assistant")), filled.split("\n---\n"))
        generation = Generation(
            self._splitting_model, [{"role": role, "content": text} for role, text in turns], _PARAMS
        )
        try:
            reply = (await complete(self._runner.guard.engines.asked.generate(generation))).first
        except ContextLengthError:
            return [sentence]
        lines = [line for line in Splitter().feed(reply.answer, flush=True) if line.kind is BlockKind.PROSE]
        statements = [
            line.text[line.lead :].strip()
            for line in lines[: -1 if reply.finish_reason == "length" else None]
        ]
        # What the splitter adds is not the sampled model's knowledge.
        known = stems_in(f"{question} {sentence} was is were a an the in on of as and born died known")
        return [text for text in statements if text.endswith(".") and stems_in(text) <= known] or [sentence]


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
