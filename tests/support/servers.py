"""Real HTTP servers on loopback: the gateway, and a stand-in for vLLM that can misbehave."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager

import openai
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from demur.engines.opening import open_engines
from demur.gateway.app import Gateway
from demur.guard.guard import Guard
from support.script import MODEL, QUESTION, STONER, entry_of, is_probe, tokens_of

HANG = object()
DONE = "data: [DONE]\n\n"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(app, engine=None, port=0):
    server = uvicorn.Server(
        uvicorn.Config(app, port=port, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
    )

    async def serve():
        await server.serve()
        if isinstance(app, Gateway):
            await app.post_reply.aclose(5)
        if engine:
            await engine.aclose()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def gateway(settings):
    """The official client, pointed at a gateway."""
    engine = open_engines(settings)
    with (
        running(Gateway(Guard(engine, settings)), engine) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="client-key", max_retries=0) as client,
    ):
        yield client


def event(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n"


def chunk(delta, tokens=(), finish_reason=None, index=0, **fields):
    logprobs = {"content": [entry_of(token) for token in tokens]} if tokens else None
    choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason, **fields}
    return event({"id": "engine-id", "object": "chat.completion.chunk", "model": MODEL, "choices": [choice]})


def text_chunks(script, index=0, field="content"):
    return [chunk({field: token.text}, [token], index=index) for token in tokens_of(script)]


def ending(finish_reason="stop"):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return [chunk({}, finish_reason=finish_reason), event({"choices": [], "usage": usage}), DONE]


def stream_of(script):
    return [chunk({"role": "assistant", "content": ""}), *text_chunks(script), *ending()]


def scored(script):
    """vLLM's answer to `prompt_logprobs`, for a prompt that ends with the script.

    The first place is null. In each other, the prompt's own token comes first, however it ranks.
    """
    places = [None]
    for token in (*tokens_of("user\n{Who:0.001}?\nassistant\n"), *tokens_of(script)):
        ranked = sorted(token.rivals, key=lambda rival: -rival.logprob)
        places.append(
            {
                str(900 - at): {
                    "logprob": own.logprob,
                    "rank": ranked.index(own) + 1,
                    "decoded_token": own.text,
                }
                for at, own in enumerate(token.rivals)
            }
        )
    return JSONResponse({"choices": [{"index": 0, "message": {"content": " It"}}], "prompt_logprobs": places})


def as_raw_chunk(step):
    """A chat's chunk, as vLLM would send it for a raw prompt."""
    if '"delta"' not in step:
        return step
    payload = json.loads(step.removeprefix("data: "))
    for choice in payload["choices"]:
        choice["text"] = choice.pop("delta").get("content") or ""
        if entries := (choice["logprobs"] or {}).get("content"):
            choice["logprobs"] = {
                "tokens": [entry["token"] for entry in entries],
                "token_logprobs": [entry["logprob"] for entry in entries],
                "top_logprobs": [
                    {r["token"]: r["logprob"] for r in entry["top_logprobs"]} for entry in entries
                ],
            }
    return event(payload | {"object": "text_completion"})


class FakeVllm:
    """`reply` is a Response, or a list of raw events, pauses in seconds, HANG and exceptions.

    It may also be a function from the request's body to either.
    """

    def __init__(self):
        self.reset()
        self.app = FastAPI()
        self.app.post("/v1/chat/completions")(self._chat)
        self.app.post("/v1/completions")(self._completion)
        self.app.get("/v1/models")(self._models)

    def reset(self):
        self.reply = stream_of(STONER)
        self.probe_reply = usual_probe_reply
        self.owner = "vllm"
        self.other_models = []
        self.context_length = 2048
        self.listing = None  # in place of the usual one
        self.requests = []
        self.headers = {}
        self.open_streams = 0

    async def _models(self):
        if self.listing:
            return self.listing
        base = {"id": MODEL, "created": 1, "root": "/secret/base", "parent": None}
        base["max_model_len"] = self.context_length
        tuned = {"id": "tuned", "created": 1, "root": "/secret/tuned", "parent": MODEL}
        listed = [base, tuned, *({"id": name} for name in self.other_models)]
        return {"data": [model | {"owned_by": self.owner} for model in listed]}

    async def _completion(self, request: Request):
        return await self._answer(request, as_raw_chunk)

    async def _chat(self, request: Request):
        return await self._answer(request, str)

    async def _answer(self, request, shape):
        body = await request.json()
        reply = self.probe_reply
        if not is_probe(body.get("messages") or [{"content": body["prompt"]}]):
            reply, self.headers = self.reply, dict(request.headers)
            self.requests.append(body)
        if callable(reply) and not isinstance(reply, Response):
            reply = reply(body)
        if isinstance(reply, Response):
            return reply
        return StreamingResponse(self._play(reply, shape), media_type="text/event-stream")

    async def _play(self, steps, shape):
        self.open_streams += 1
        try:
            for step in steps:
                if isinstance(step, Exception):
                    raise step
                if isinstance(step, str):
                    yield shape(step)
                else:
                    await asyncio.sleep(60 if step is HANG else step)
        finally:
            self.open_streams -= 1


def usual_probe_reply(body):
    """The adapter differs a little from its base, as one that the engine applies does."""
    return stream_of("{The:0.97} Nile is long." if body.get("model") == "tuned" else "The Nile is long.")


def chat_body(**fields):
    return {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}]} | fields
