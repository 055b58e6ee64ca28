"""Finds out what a model can do on a server other than vLLM, by asking it for a few tokens."""

import time
from dataclasses import replace

from demur.core.errors import DemurError, EngineUnavailableError, RequestError
from demur.core.json import JsonObject
from demur.core.prompts import Prompts
from demur.engines.completion import Completion, complete
from demur.engines.protocol import NO_THINKING, Generation
from demur.engines.remote.bodies import Abilities, plain_body
from demur.engines.remote.server import Server

_FEW_RIVALS = 5
_SECONDS_IN_DOUBT = 30
# Ollama's, then llama.cpp's and SGLang's.
_WAYS_NOT_TO_THINK: tuple[JsonObject, ...] = ({"reasoning_effort": "none"}, NO_THINKING)
_SCHEMA = {
    "type": "object",
    "properties": {"rivers": {"type": "integer"}},
    "required": ["rivers"],
    "additionalProperties": False,
}


async def probe_abilities(server: Server, model: str) -> Abilities:
    """A server may ignore a field as well as refuse it, so each is judged by the reply."""
    question = Prompts().render("probe")
    probe = Generation(model, [{"role": "user", "content": question}], {"temperature": 0, "max_tokens": 4})

    failures: list[DemurError] = []

    async def attempt(generation: Generation, abilities: Abilities, **fields: object) -> Completion | None:
        try:
            return await complete(server.generate(plain_body(generation, abilities) | fields))
        except EngineUnavailableError:
            raise
        except DemurError as error:
            failures.append(error)
            return None

    found = Abilities()
    if not (plain := await attempt(probe, found)):
        found = replace(found, counts_usage=False)
        if not (plain := await attempt(probe, found)):
            raise _cannot_chat(model, failures[-1])
    for fields in () if _answer(plain) else _WAYS_NOT_TO_THINK:
        if _answer(await attempt(probe, found, **fields)):
            found = replace(found, without_thinking=fields)
            break
    if not await attempt(replace(probe, top_logprobs=found.max_rivals), found):
        found = replace(found, max_rivals=_FEW_RIVALS)
    raw = await attempt(replace(probe, prompt=question, top_logprobs=1), found)
    if raw and not raw.first.tokens and raw.prompt_tokens == plain.prompt_tokens > 0:
        found = replace(found, templates_prompts=True)
    holding = replace(found, holds_to_schemas=True)
    held = await attempt(replace(probe, schema=_SCHEMA), holding, max_tokens=16, **found.without_thinking)
    found = replace(found, holds_to_schemas=_answer(held).startswith("{"))
    # Some servers refuse a field with a 500, but so does one that has a bad moment.
    is_sure = all(isinstance(error, RequestError) for error in failures)
    return found if is_sure else replace(found, holds_until=time.monotonic() + _SECONDS_IN_DOUBT)


def _cannot_chat(model: str, error: DemurError) -> DemurError:
    if not isinstance(error, RequestError):
        return error
    message = f"{model} cannot chat ({error.message}). Choose another model; --model sets the default."
    return RequestError(message, param="model", status=404, code="model_not_found")


def _answer(completion: Completion | None) -> str:
    return completion.first.answer.strip() if completion else ""
