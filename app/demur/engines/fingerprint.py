"""Takes a model's fingerprint, and compares a model with one."""

import asyncio

from demur.core.errors import RequestError
from demur.core.prompts import Prompts
from demur.engines.completion import complete
from demur.engines.protocol import Engine, Generation
from demur.policy.fingerprint import Identity, Probe

_PARAMS = {"temperature": 0, "max_tokens": 4}
_RIVALS = 5


async def identify(engine: Engine, model: str) -> Identity:
    prompts = [Prompts().render("probe"), *Prompts().render("fingerprint").splitlines()]
    probes = await asyncio.gather(*(_probe(engine, model, prompt) for prompt in prompts))
    return Identity(name=model, probes=probes)


async def is_identical(engine: Engine, model: str, identity: Identity) -> bool:
    async def matches(known: Probe) -> bool:
        return known.matches(await _probe(engine, model, known.prompt))

    first, *others = identity.probes  # another model is as a rule known by the first
    return await matches(first) and all(await asyncio.gather(*map(matches, others)))


async def _probe(engine: Engine, model: str, prompt: str) -> Probe:
    generation = Generation(model, [{"role": "user", "content": prompt}], _PARAMS, top_logprobs=_RIVALS)
    try:
        tokens = (await complete(engine.generate(generation))).first.tokens
    except RequestError as error:
        if error.status == 404:
            raise
        tokens = []  # it gives no logprobs, and so matches nothing
    steps = [
        {
            rival.text: round(rival.logprob, 4)
            for rival in sorted(token.rivals, key=lambda rival: -rival.logprob)
            if -1e4 < rival.logprob <= 1e-3
        }
        for token in tokens
    ]
    return Probe(prompt=prompt, steps=steps)
