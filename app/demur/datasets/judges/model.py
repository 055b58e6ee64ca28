"""Judges that show the reference to a model: a chat model, or an entailment model."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing

from demur.config.settings import Settings
from demur.core.errors import ContextLengthError, DemurError, EngineError
from demur.core.prompts import Prompts
from demur.datasets.judges.base import Verdict, Verdicts, claims_among, wrong_from
from demur.datasets.rows import Row
from demur.engines.base import Delta, Engine, EngineEvent, Entailment, Generation
from demur.engines.opening import open_local, open_remote
from demur.signals.grounding import SUPPORTED
from demur.text.claims import Claim
from demur.text.index import excerpt
from demur.text.reader import ThinkingFilter

Ask = Callable[[str], Awaitable[str]]  # from a prompt to the opening of its reply

_YES_OR_NO = re.compile(r"\W*+(?:(?:answer|verdict)\W*+)?(yes|no)(?=\W)", re.IGNORECASE)
_FIRST_SENTENCE = re.compile(r"\W*+(.{0,160}?(?:[.!]\s|\n)|.{160})")
_STEP = re.compile(r"\d+|\bnone\b", re.IGNORECASE)
_APPROVES = re.compile(r"\b(?:correct|right|fine|valid)\b", re.IGNORECASE)
_VERDICTS: dict[str, Verdict] = {"yes": "right", "no": "wrong"}

_MAX_PREMISE = 900  # characters: entailment models learn from premises of a sentence or two
_SHORT = 200  # a reference of fewer characters is an answer, which means little without its question


class _ClaimByClaim(ABC):
    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        if not (references := row.answer or row.passages):
            return {}
        return {
            at: await self.verdict(row.question or question, references, fragments[at].fragment.text)
            for at in claims_among(fragments)
        }

    @abstractmethod
    async def verdict(self, question: str, references: Sequence[str], statement: str) -> Verdict: ...


class ModelJudge(_ClaimByClaim):
    def __init__(self, ask: Ask, prompts: Prompts) -> None:
        self._ask = ask
        self._prompts = prompts

    async def verdict(self, question: str, references: Sequence[str], statement: str) -> Verdict:
        prompt = self._prompts.render(
            "judge", question=question, references=references, statement=statement.strip()
        )
        found = _YES_OR_NO.match(f"{await self._ask(prompt)}\n")
        return _VERDICTS[found[1].lower()] if found else "unscored"


class StepJudge:
    def __init__(self, ask: Ask, prompts: Prompts) -> None:
        self._ask = ask
        self._prompts = prompts

    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        steps = claims_among(fragments)
        texts = [fragments[at].fragment.text for at in steps]
        number = await self.first_wrong(question, row.answer, texts) if steps else None
        return {} if number is None else wrong_from(steps, steps[number - 1] if number else None)

    async def first_wrong(self, question: str, references: Sequence[str], steps: Sequence[str]) -> int | None:
        """The first wrong step, counted from 1. It is 0 if all are right, and None if unreadable."""
        steps = [step.strip() for step in steps]
        prompt = self._prompts.render("judge_steps", question=question, references=references, steps=steps)
        sentence = found[1] if (found := _FIRST_SENTENCE.match(f"{await self._ask(prompt)}\n")) else ""
        numbers = [0 if named.isalpha() else int(named) for named in _STEP.findall(sentence)]
        # "Step 1 is correct" names no wrong step.
        if len(numbers) != 1 or numbers[0] > len(steps) or (numbers[0] and _APPROVES.search(sentence)):
            return None
        return numbers[0]


def open_judge_engine(settings: Settings) -> Engine:
    assert settings.judge_model
    url = settings.judge_upstream or settings.upstream
    key = settings.judge_key if settings.judge_upstream else settings.upstream_key
    return open_remote(url, key, settings) if url else open_local(settings.judge_model, {}, settings.dtype)


async def opening_of_reply(engine: Engine, model: str, prompt: str) -> str:
    """Asks with nothing that a server might lack, and hangs up once the grade is there."""
    generation = Generation(model, [{"role": "user", "content": prompt}], {"temperature": 0})
    try:
        return await _until_graded(engine.generate(generation))
    except ContextLengthError:
        return ""
    except DemurError as error:
        message = error.message.replace("`upstream", "`judge_upstream")
        raise EngineError(f"The judge {model} failed. {message}") from None


async def _until_graded(stream: AsyncGenerator[EngineEvent, None]) -> str:
    text, thinking = "", ThinkingFilter()
    async with aclosing(stream) as events:
        async for event in events:
            if isinstance(event, Delta):
                text += thinking.feed(event.text, flush=bool(event.finish_reason))[1]
                if _YES_OR_NO.match(text) or _FIRST_SENTENCE.match(text):
                    break
    return text


class EntailmentJudge(_ClaimByClaim):
    def __init__(self, entailment: Entailment) -> None:
        self._entailment = entailment

    async def verdict(self, question: str, references: Sequence[str], statement: str) -> Verdict:
        for reference in references:
            premise = f"{question} {reference}" if len(reference) < _SHORT else reference
            piece = excerpt([premise], statement, _MAX_PREMISE)[0]
            try:
                probability, _ = await self._entailment.entails(piece, statement.strip())
            except ContextLengthError:
                return "unscored"
            if probability >= SUPPORTED:
                return "right"
        return "wrong"
