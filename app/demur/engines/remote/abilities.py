"""Finds out what a model can do on a server other than vLLM, by asking it for a few tokens."""

from dataclasses import replace

from demur.core.errors import RequestError
from demur.core.json import JsonObject
from demur.core.prompts import Prompts
from demur.engines.completion import Completed, complete
from demur.engines.protocol import NO_THINKING, Generation
from demur.engines.remote.bodies import Abilities, plain_body
from demur.engines.remote.server import Server

_FEW_RIVALS = 5
_WAYS_NOT_TO_THINK = ({"reasoning_effort": "none"}, NO_THINKING)  # Ollama's, then llama.cpp's and SGLang's
_SCHEMA = {
    "type": "object",
    "properties": {"rivers": {"type": "integer"}},
    "required": ["rivers"],
    "additionalProperties": False,
}


async def probe_abilities(server: Server, model: str) -> Abilities:
    """A server may ignore a field as well as refuse it, so each is judged by the reply."""
    messages = [{"role": "user", "content": Prompts().render("probe")}]
    probe = Generation(model, messages, {"temperature": 0, "max_tokens": 4})

    async def reply(generation: Generation, abilities: Abilities, fields: JsonObject) -> Completed:
        return (await complete(server.generate(plain_body(generation, abilities) | fields))).first

    async def attempt(generation: Generation, abilities: Abilities, fields: JsonObject) -> Completed | None:
        try:
            return await reply(generation, abilities, fields)
        except RequestError:
            return None

    found = Abilities()
    if not (plain := await attempt(probe, found, {})):
        found = replace(found, counts_usage=False)
        plain = await reply(probe, found, {})
    for fields in () if plain.answer.strip() else _WAYS_NOT_TO_THINK:
        if (direct := await attempt(probe, found, fields)) and direct.answer.strip():
            found = replace(found, without_thinking=fields)
            break
    if not await attempt(replace(probe, top_logprobs=found.max_rivals), found, {}):
        found = replace(found, max_rivals=_FEW_RIVALS)
    holding = replace(found, holds_to_schemas=True)
    held = await attempt(replace(probe, schema=_SCHEMA), holding, found.without_thinking)
    return holding if held and held.answer.lstrip().startswith("{") else found
