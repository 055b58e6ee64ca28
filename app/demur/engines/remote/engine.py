"""A server as an engine. vLLM is asked in its own terms, and any other is probed for what it can do."""

import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from demur.core.errors import DemurError, EngineUnavailableError, RequestError
from demur.core.messages import JsonObject, without
from demur.core.prompts import Prompts
from demur.engines.base import (
    NO_THINKING,
    CannotScoreError,
    Completed,
    Completion,
    Delta,
    EngineEvent,
    Generation,
    ModelInfo,
    ReplyInfo,
    complete,
    merged,
    usage_of,
)
from demur.engines.probes import PROBE_PARAMS, ProbeCache
from demur.engines.remote.bodies import Abilities, forbids_thinking, plain_body, scoring_body, vllm_body
from demur.engines.remote.chunks import prompt_tokens
from demur.engines.remote.server import ListedModel, Server
from demur.text.tokens import Token

_FEW_RIVALS = 5
_SECONDS_IN_DOUBT = 30
_NO_SUCH_MODEL = "demur-no-such-model"
# Ollama's, then llama.cpp's and SGLang's.
_WAYS_NOT_TO_THINK: tuple[JsonObject, ...] = ({"reasoning_effort": "none"}, NO_THINKING)
_SCHEMA = {
    "type": "object",
    "properties": {"rivers": {"type": "integer"}},
    "required": ["rivers"],
    "additionalProperties": False,
}


class RemoteEngine:
    def __init__(
        self,
        url: str,
        key: str | None,
        connect_timeout: float,
        idle_timeout: float,
        named: Sequence[str] = (),
    ) -> None:
        """`named` are the models that the settings name, which a server may have without listing them."""
        self._server = Server(url, key, connect_timeout, idle_timeout)
        self._abilities: ProbeCache[Abilities] = ProbeCache()
        self._is_vllm: dict[str, bool] = {}  # by model, since a router can have several kinds behind it
        self._is_routed = False
        self._named = named
        self._unlisted: ProbeCache[bool] = ProbeCache()
        self._refuse_switches: set[str] = set()  # the models whose chats take no `chat_template_kwargs`

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        if generation.model not in self._is_vllm:
            await self.models()
        if self._is_vllm.get(generation.model):
            stream = self._from_vllm(generation)
        else:
            body = without(plain_body(generation, await self._abilities_of(generation.model)), "n")
            one = partial(self._one, passes_fields=generation.passes_fields)
            stream = one(body) if generation.choices == 1 else _several(one, body, generation.choices)
        async with aclosing(stream) as events:
            async for event in events:
                yield event

    async def score(self, generation: Generation, reply: str) -> list[Token]:
        if generation.model not in self._is_vllm:
            await self.models()
        if not self._is_vllm.get(generation.model):
            raise CannotScoreError
        return prompt_tokens(await self._server.whole(scoring_body(generation, reply)), reply)

    async def models(self) -> list[ModelInfo]:
        listed = await self._server.models()
        self._is_routed = any(model.canonical_slug for model in listed)
        listed += [ListedModel(id=name) for name in await self._served_unlisted(listed)]
        self._is_vllm = {model.id: model.owned_by == "vllm" for model in listed}
        lengths = {model.id: model.max_model_len for model in listed}  # vLLM lists none for an adapter
        models = [
            ModelInfo(
                model.id,
                model.created or 0,
                model.parent,
                model.max_model_len or lengths.get(model.parent or ""),
                self._is_vllm[model.id],
            )
            for model in listed
        ]
        return sorted(models, key=lambda model: model.parent is not None)

    async def aclose(self) -> None:
        await self._server.aclose()

    async def _abilities_of(self, model: str) -> Abilities:
        probe = partial(probe_abilities, self._server, model, Abilities(is_routed=self._is_routed))
        return await self._abilities.get(model, probe)

    async def _served_unlisted(self, listed: Sequence[ListedModel]) -> list[str]:
        """Azure lists base models, and answers to the names of deployments."""
        if any(model.owned_by == "vllm" for model in listed):
            return []
        known = {name for model in listed for name in (model.id, model.id.removesuffix(":latest"))}

        async def probe(name: str) -> tuple[bool, float]:
            # llama.cpp answers to any name, a misspelt one too.
            is_served = await self._answers_to(name) and not await self._answers_to(_NO_SUCH_MODEL)
            return is_served, math.inf if is_served else _SECONDS_IN_DOUBT

        missing = (name for name in dict.fromkeys(self._named) if name not in known)
        return [name for name in missing if await self._unlisted.get(name, partial(probe, name))]

    async def _answers_to(self, model: str) -> bool:
        try:
            await self._abilities_of(model)
        except EngineUnavailableError:
            raise
        except DemurError:
            return False
        return True

    async def _from_vllm(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        body, omits = vllm_body(generation), generation.params.get("include_reasoning") is False
        generate = partial(
            self._server.generate, omits_reasoning=omits, passes_fields=generation.passes_fields
        )
        if not (forbids_thinking(body) and generation.model in self._refuse_switches):
            try:
                async with aclosing(generate(body)) as events:
                    async for event in events:
                        yield event
                return
            except RequestError as error:  # as under Mistral's tokenizers, which have no template
                if not (forbids_thinking(body) and "chat_template" in error.message):
                    raise
                self._refuse_switches.add(generation.model)
        async with aclosing(generate(without(body, *NO_THINKING))) as events:
            async for event in events:
                yield event

    async def _one(self, body: JsonObject, *, passes_fields: bool) -> AsyncGenerator[EngineEvent, None]:
        try:
            async with aclosing(self._server.generate(body, passes_fields=passes_fields)) as events:
                async for event in events:
                    yield event
        except RequestError as error:  # which only ever comes before the first event
            if _ran_out(error):
                yield Delta(0, finish_reason="length")
                return
            if not (body.get("tools") and "logprobs" in error.message):
                raise
            # llama.cpp gives logprobs beside tools only in a reply that is not streamed.
            whole = without(body, "stream_options") | {"stream": False}
            async with aclosing(self._server.generate(whole)) as events:
                async for event in events:
                    yield event


async def _several(
    one: Callable[[JsonObject], AsyncGenerator[EngineEvent, None]], body: JsonObject, choices: int
) -> AsyncGenerator[EngineEvent, None]:
    """A request for each choice, since servers other than vLLM ignore `n`, refuse it or cap it."""
    written, seed = [0] * choices, body.get("seed")
    seeds = ({"seed": seed + at} if isinstance(seed, int) and seed >= 0 else {} for at in range(choices))
    async with aclosing(merged([one(body | own) for own in seeds])) as events:
        async for index, event in events:
            if isinstance(event, Delta):
                yield replace(event, index=index)
            elif event.usage:
                written[index] = event.usage.get("completion_tokens", 0)
                yield ReplyInfo(usage_of(event.usage.get("prompt_tokens", 0), sum(written)))


async def probe_abilities(server: Server, model: str, found: Abilities) -> tuple[Abilities, float]:
    """What the model can do, and for how many seconds that holds. Each field is judged by its effect."""
    question = Prompts().render("probe")
    probe = Generation(model, [{"role": "user", "content": question}], PROBE_PARAMS)

    failures: list[DemurError] = []

    async def attempt(generation: Generation, abilities: Abilities, **fields: object) -> Completion | None:
        try:
            return await complete(server.generate(plain_body(generation, abilities) | fields))
        except EngineUnavailableError:
            raise
        except DemurError as error:
            if _ran_out(error):
                return Completion({0: Completed(finish_reason="length")})
            failures.append(error)
            return None

    while not (plain := await attempt(probe, found)):
        if (fewer := _asking_less(found, failures[-1].message)) == found:
            raise _cannot_chat(model, failures[-1])
        found = fewer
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
    shaped = replace(probe, params=probe.params | {"max_tokens": 16}, schema=_SCHEMA)
    held = await attempt(shaped, holding, **found.without_thinking)
    found = replace(found, holds_to_schemas=_answer(held).startswith("{"))
    # Some servers refuse a field with a 500, but so does one that has a bad moment.
    is_sure = all(isinstance(error, RequestError) for error in failures)
    return found, math.inf if is_sure else _SECONDS_IN_DOUBT


def _asking_less(found: Abilities, refusal: str) -> Abilities:
    """What to try after a plain request was refused. OpenAI's reasoning models name the field."""
    if "max_completion_tokens" in refusal and found.limit_name == "max_tokens":
        return replace(found, limit_name="max_completion_tokens")
    if "temperature" in refusal and found.takes_temperature:
        return replace(found, takes_temperature=False)
    return replace(found, counts_usage=False)


def _ran_out(error: DemurError) -> bool:
    """OpenAI can answer with an error where the limit on tokens ends a reply inside its reasoning."""
    return isinstance(error, RequestError) and "output limit was reached" in error.message


def _cannot_chat(model: str, error: DemurError) -> DemurError:
    if not isinstance(error, RequestError):
        return error
    message = f"{model} cannot chat ({error.message}). Choose another model; --model sets the default."
    return RequestError(message, param="model", status=404, code="model_not_found")


def _answer(completion: Completion | None) -> str:
    return completion.first.answer.strip() if completion else ""
