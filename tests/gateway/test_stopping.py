"""More requests than the limit, and SIGTERM."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from support.command import serving
from support.script import STONER
from support.servers import HANG, chat_body, stream_of, text_chunks, wait_until
from support.wire import events_of, streamed_text


def test_past_the_limit_a_request_is_told_when_to_come_back(configured, vllm):
    vllm.reply = [*text_chunks("So"), HANG]
    with configured(max_requests=2) as client:
        streams = [client.chat.completions.create(**chat_body(stream=True)) for _ in range(2)]
        with pytest.raises(openai.InternalServerError, match="max_requests") as refused:
            client.chat.completions.create(**chat_body())
        assert (refused.value.status_code, refused.value.response.headers["retry-after"]) == (503, "1")
        assert httpx2.get(str(client.base_url.join("/ready"))).status_code == 200
        for stream in streams:
            stream.close()
        wait_until(lambda: not vllm.open_streams)
        vllm.reply = stream_of(STONER)
        assert client.chat.completions.create(**chat_body()).choices


def test_on_sigterm_open_streams_finish_or_get_an_error_and_the_process_ends(upstream, vllm, monkeypatch):
    monkeypatch.setenv("DEMUR_GRACE", "3")
    opening = text_chunks("It is by {Jack:0.05}")
    vllm.reply = lambda body: [*opening, HANG] if body["seed"] else [1.5, *stream_of(STONER)]
    with serving("--upstream", upstream[1]) as gateway, ThreadPoolExecutor() as pool:

        def post(**fields):
            return httpx2.post(f"{gateway.url}/chat/completions", json=chat_body(**fields), timeout=30)

        cases = [{"seed": 0, "stream": True}, {"seed": 1, "stream": True}, {"seed": 1}]
        quick, slow, slow_whole = [pool.submit(post, **fields) for fields in cases]
        wait_until(lambda: vllm.open_streams == 3)
        gateway.process.terminate()
        wait_until(lambda: httpx2.get(gateway.url.replace("/v1", "/ready")).status_code == 503)
        assert post(seed=0).headers["retry-after"] == "1"
        assert gateway.process.wait(30) == 0
    assert streamed_text(events_of(quick.result().text)).endswith("by [Uncertain].")
    assert (
        events_of(slow.result().text)[-1]["error"]["code"]
        == slow_whole.result().json()["error"]["code"]
        == "stopping"
    )
    assert "Jack" not in slow.result().text
    wait_until(lambda: not vllm.open_streams)
