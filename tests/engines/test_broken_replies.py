"""Whatever goes wrong once a reply has begun, in every dialect: the client gets an error, nothing unchecked
is released, the engine's request is aborted, and the next request works."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import openai
import pytest
from fastapi import Response
from fastapi.responses import JSONResponse

from demur.config.settings import Settings
from support.script import MODEL, QUESTION, STONER, tokens_of
from support.servers import DONE, HANG, chat_body, chunk, event, gateway, stream_of, text_chunks, wait_until

STARTED = text_chunks("It is old. It is by {Jack Kerouac:0.05}")
CLAIM = "The novel Stoner was written by Jack Kerouac, who was an American author from Lowell. "
ASKED = {
    "chat/completions": chat_body(),
    "completions": {"model": MODEL, "prompt": QUESTION},
    "responses": {"model": MODEL, "input": QUESTION},
}


def with_tokens(change):
    """The engine then writes on, so only the gateway can end its request."""
    return [*(chunk({"content": token.text}, change(token)) for token in tokens_of(CLAIM * 3)), HANG]


FAULTS = {
    "hangs": ([*STARTED, HANG], "engine_timeout"),
    "killed": ([*STARTED, ConnectionError("killed")], "engine_error"),
    "error event": (
        [*STARTED, event({"error": {"message": "after Kerouac", "code": 500}}), HANG],
        "engine_error",
    ),
    "half an event": ([*STARTED, 'data: {"choices": [{"delta": {"content": "Kero'], "engine_error"),
    "a refusal that quotes the reply": (
        JSONResponse({"error": f"Cannot parse: {CLAIM}"}, 500),
        "engine_error",
    ),
    "silent end": (STARTED, "engine_error"),
    "no finish reason": ([*STARTED, DONE], "engine_error"),
    "aborted": ([*STARTED, chunk({}, finish_reason="abort"), HANG], "engine_error"),
    "wrong type": (
        [*STARTED, event({"choices": [{"delta": {"content": 5}, "logprobs": None}]}), HANG],
        "engine_error",
    ),
    "no logprobs": (
        [*with_tokens(lambda token: [])[:-1], chunk({}, finish_reason="stop"), HANG],
        "check_failed",
    ),
    "constant": (with_tokens(lambda token: [replace(token, logprob=0, rivals=())]), "check_failed"),
    "huge": (with_tokens(lambda token: [replace(token, logprob=1e308)]), "check_failed"),
    "NaN": (with_tokens(lambda token: [replace(token, logprob=math.nan)]), "check_failed"),
    "out of step": (
        [
            *with_tokens(lambda token: [replace(token, text=" zq")])[:-1],
            chunk({}, finish_reason="stop"),
            HANG,
        ],
        "check_failed",
    ),
}


@pytest.fixture(scope="module")
def impatient(upstream):
    """With the default settings, but for how long it waits."""
    with (
        gateway(Settings(upstream=upstream[1], idle_timeout=0.6, check_timeout=0.3)) as client,
        httpx2.Client(base_url=str(client.base_url), timeout=30) as http,
    ):
        yield http


def assert_contained(http, vllm, route, body, code):
    response = http.post(route, json=body)
    assert f'"code":"{code}"' in response.text
    assert response.status_code >= 500 or body["stream"]
    assert "Kero" not in response.text
    wait_until(lambda: not vllm.open_streams, 10)
    vllm.reply = stream_of(STONER)
    assert "by [Uncertain]." in http.post(route, json=ASKED[route]).text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ASKED)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_engine(impatient, vllm, caplog, fault, route, stream):
    vllm.reply, code = FAULTS[fault]
    assert_contained(impatient, vllm, route, ASKED[route] | {"stream": stream}, code)
    assert "Kero" not in caplog.text


@pytest.mark.parametrize("check", [Response(status_code=500), [HANG]], ids=["fails", "times out"])
@pytest.mark.parametrize("method", ["p_true", "consistency"])
def test_a_fault_of_a_check_while_the_reply_is_fine(impatient, vllm, method, check):
    vllm.reply = lambda body: check if "max_tokens" in body else with_tokens(lambda token: [token])
    body = chat_body(stream=True, abstention={"method": method})
    assert_contained(impatient, vllm, "chat/completions", body, "check_failed")


def test_what_was_checked_before_the_fault_has_gone_out_and_the_sdk_raises(client, vllm):
    vllm.reply, shown = FAULTS["killed"][0], []
    with pytest.raises(openai.APIError):
        shown.extend(
            part.choices[0].delta.content for part in client.chat.completions.create(**chat_body(stream=True))
        )
    assert "".join(shown) == "It is old. "


def test_requests_that_wait_for_a_probe_share_its_failure(configured, vllm):
    probes = []
    vllm.probe_reply = lambda body: probes.append(body) or [HANG]
    with configured(idle_timeout=1) as client, ThreadPoolExecutor(8) as pool:
        url = str(client.base_url.join("chat/completions"))
        statuses = list(
            pool.map(lambda _: httpx2.post(url, json=chat_body(), timeout=30).status_code, range(8))
        )
    assert statuses == [504] * 8
    assert len(probes) < 4
