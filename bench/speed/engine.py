"""A fast stand-in for vLLM: python -m bench.speed.engine PORT

It writes `max_tokens` tokens, one to a chunk, in vLLM's shape. The message steers it: "#7" has the reply open
with that number, and "every 20 ms" spaces the tokens out, which otherwise come in one burst. It answers the
fingerprint's probes as the default profile's model does, so that a gateway uses that profile.
"""

import asyncio
import re
import sys
from functools import lru_cache

from aiohttp import web
from pydantic_core import from_json, to_json

from demur.config.loading import SHIPPED_DEFAULT, read_profile
from demur.core.messages import JsonObject

from .script import SCRIPTS, Step, steps_of

MODEL = "scripted"
_ENVELOPE = {
    "id": "chatcmpl-96744134eb816a60",
    "object": "chat.completion.chunk",
    "created": 1,
    "model": MODEL,
}
_PROBES = {probe.prompt: probe.steps for probe in read_profile(SHIPPED_DEFAULT).model.probes}


def _event(**fields: object) -> bytes:
    return b"data: %b\n\n" % to_json(_ENVELOPE | fields)


def _chunk(step: Step, rivals: int | None, is_raw: bool, finish_reason: str | None = None) -> bytes:
    text, logprob = step[0]
    choice: JsonObject = {"text": text} if is_raw else {"delta": {"content": text}}
    logprobs: JsonObject | None
    if rivals is None:
        logprobs = None
    elif is_raw:
        logprobs = {"tokens": [text], "token_logprobs": [logprob], "top_logprobs": [dict(step[:rivals])]}
    else:
        entries = [{"token": text, "logprob": value, "bytes": list(text.encode())} for text, value in step]
        logprobs = {"content": [entries[0] | {"top_logprobs": entries[:rivals]}]}
    ending = {"logprobs": logprobs, "finish_reason": finish_reason, "token_ids": None}
    return _event(choices=[{"index": 0} | choice | ending])


def _chunks(written: list[Step], rivals: int | None, is_raw: bool = False) -> list[bytes]:
    *steps, last = written
    return [*(_chunk(step, rivals, is_raw) for step in steps), _chunk(last, rivals, is_raw, "length")]


@lru_cache
def _scripted(script: str, tokens: int, rivals: int | None, is_raw: bool) -> list[bytes]:
    return _chunks(steps_of(script, tokens), rivals, is_raw)


def _reply(body: JsonObject, message: str) -> list[bytes]:
    is_raw = "prompt" in body
    rivals = body.get("logprobs") if is_raw else body.get("top_logprobs", 0) if body.get("logprobs") else None
    if message in _PROBES:
        return _chunks([list(step.items()) for step in _PROBES[message]], rivals)
    number = re.match(r"#\d+", message)
    opening = [_chunk([(f"Reply {number[0]}. ", -0.001)], rivals, is_raw)] if number else []
    tokens = body.get("max_tokens") or body["max_completion_tokens"]
    return opening + _scripted(SCRIPTS[body.get("seed", 0)], tokens, rivals, is_raw)


async def _chat(request: web.Request) -> web.StreamResponse:
    body = from_json(await request.read())
    message = body.get("prompt") or body["messages"][-1]["content"]
    chunks, pace = _reply(body, message), re.search(r"every (\d+) ms", message[:50])
    role = {
        "index": 0,
        "delta": {"role": "assistant", "content": ""},
        "logprobs": None,
        "finish_reason": None,
    }
    usage = {"prompt_tokens": 40, "total_tokens": 40 + len(chunks), "completion_tokens": len(chunks)}

    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
    await response.prepare(request)
    await response.write(_event(choices=[role], prompt_token_ids=None, prompt_text=None))
    for chunk in chunks:
        if pace:
            await asyncio.sleep(int(pace[1]) / 1000)
        await response.write(chunk)
    if body.get("stream_options", {}).get("include_usage"):
        await response.write(_event(choices=[], usage=usage, system_fingerprint="vllm-0.32.0-c0ec2712"))
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def _models(_: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": MODEL, "created": 1, "owned_by": "vllm"}]})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/{route:(chat/)?completions}", _chat), web.get("/v1/models", _models)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096)
