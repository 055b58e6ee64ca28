"""A shadow trial changes nothing that a user can see."""

import pytest
from fastapi import Response

from support.record import RECORD, demur, records
from support.script import STONER, text_of
from support.servers import HANG, chat_body, chunk, ending, stream_of, text_chunks


def test_the_engines_reply_and_the_clients_history_are_untouched(configured, vllm):
    messages = [*chat_body()["messages"], {"role": "assistant", "content": "By [Uncertain]."}] * 2
    vllm.reply = [chunk({"reasoning": "Hmm."}), *stream_of(STONER)]
    with configured(shadow=True, audit=RECORD, action="cut") as client:
        choice = client.chat.completions.create(**chat_body(messages=messages[:3])).choices[0]
    assert (choice.message.content, choice.message.reasoning, choice.logprobs) == (
        text_of(STONER),
        "Hmm.",
        None,
    )
    assert (choice.message.abstention["status"], choice.message.abstention["spans"]) == ("skipped", [])
    assert vllm.requests[0]["messages"] == messages[:3]
    (stored,) = records()
    assert (stored.released, stored.would_release, stored.was_cut) == (stored.text, "Unsure from here", False)


def test_each_token_comes_at_once(configured, vllm):
    vllm.reply = [*text_chunks("It is by"), HANG]
    with (
        configured(shadow=True) as client,
        client.chat.completions.create(**chat_body(stream=True), timeout=10) as stream,
    ):
        assert [next(stream).choices[0].delta.content for _ in range(4)] == ["", "It", " is", " by"]


@pytest.mark.parametrize("fault", ["no logprobs", "the check fails", "the probes fail", "JSON"])
def test_no_check_fails_the_reply(configured, vllm, fault):
    text = '{"by": "Jack"}' if fault == "JSON" else text_of(STONER)
    plain = [chunk({"content": text}), *ending()]
    vllm.reply = lambda body: Response(status_code=500) if "max_tokens" in body else plain
    if fault == "the probes fail":
        vllm.probe_reply = Response(status_code=500)
    method = "p_true" if fault == "the check fails" else "logprob"
    with configured(shadow=True, audit=RECORD, method=method, on_skip="error") as client:
        assert client.chat.completions.create(**chat_body()).choices[0].message.content == text
    assert records()[0].report.status == "failed"


def test_a_request_that_asks_to_withhold_is_checked_as_usual(configured):
    with configured(shadow=True, audit=RECORD) as client:
        reply = client.chat.completions.create(**chat_body(), extra_body={"abstention": {"action": "mask"}})
    assert reply.choices[0].message.content.endswith("[Uncertain].")
    assert not records()[0].shadow


def test_check_tells_what_each_threshold_would_withhold_and_shows_text_only_on_request(
    configured, vllm, capsys
):
    with configured(shadow=True, audit=RECORD, adaptive=False) as client:
        for sure in (0.07, 0.35, 0.65, 0.95):
            vllm.reply = stream_of(f"It is by {{Kerouac:{sure}}}.")
            client.chat.completions.create(**chat_body())
    said = demur(capsys, "audit check record")[1]
    assert all(row in said for row in ("0.05 0.0% 0.0%", "0.25 25.0% 25.0% as set", "0.5 50.0%", "0.9 75.0%"))
    assert "Kerouac" not in said
    assert (
        demur(capsys, "audit check record --threshold 0.5 --examples 9")[1].count("It is by [Uncertain].")
        == 2
    )


def test_a_reply_whose_client_wants_logprobs_is_checked_and_recorded(configured):
    with configured(shadow=True, audit=RECORD) as client:
        assert client.chat.completions.create(**chat_body(logprobs=True)).choices[0].logprobs.content
    assert records()[0].would_release.endswith("[Uncertain].")
