"""Has a model split a biography's sentences into statements of one fact each."""

from collections.abc import Sequence
from itertools import cycle

from demur.core.errors import ContextLengthError
from demur.core.prompts import Prompts
from demur.engines.completion import complete
from demur.engines.protocol import NO_THINKING, Engine, Generation
from demur.text.blocks import Kind
from demur.text.claims import Claim
from demur.text.fragments import Splitter
from demur.text.words import stems_in

_PARAMS = {"temperature": 0, "max_tokens": 128} | NO_THINKING


class StatementSplitter:
    def __init__(self, engine: Engine, model: str, prompts: Prompts) -> None:
        self._engine, self._model, self._prompts = engine, model, prompts

    async def split(self, question: str, fragments: Sequence[Claim]) -> str:
        """One statement a line, each only once."""
        statements = []
        for claim in fragments:
            if claim.spans:
                statements += await self._of(question, claim.fragment.text[claim.fragment.lead :].strip())
        return "\n".join(dict.fromkeys(statements))

    async def _of(self, question: str, sentence: str) -> list[str]:
        # On one line each, neither can start a turn.
        filled = self._prompts.render(
            "halt_statements", question=" ".join(question.split()), sentence=" ".join(sentence.split())
        )
        turns = zip(cycle(("user", "assistant")), filled.split("\n---\n"))
        generation = Generation(
            self._model, [{"role": role, "content": text} for role, text in turns], _PARAMS
        )
        try:
            reply = (await complete(self._engine.generate(generation))).first
        except ContextLengthError:
            return [sentence]
        lines = [line for line in Splitter().feed(reply.answer, flush=True) if line.kind is Kind.PROSE]
        statements = [
            line.text[line.lead :].strip()
            for line in lines[: -1 if reply.finish_reason == "length" else None]
        ]
        # What the splitter adds is not the sampled model's knowledge.
        known = stems_in(f"{question} {sentence} was is were a an the in on of as and born died known")
        return [text for text in statements if text.endswith(".") and stems_in(text) <= known] or [sentence]
