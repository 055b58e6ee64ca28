"""What the record holds, and how it is kept and erased."""

import asyncio
import errno
import json
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pandas
import pytest

from demur.audit import segments
from demur.audit.capture import decides_alike, transcript_of
from demur.audit.erasure import forget
from demur.audit.folder import RecordFolder
from demur.guard.choice import check_again
from demur.text.tokens import Token
from support.command import serving
from support.record import RECORD, all_bytes, demur, question, record, records
from support.script import STONER, ScriptedEngine, delta, deltas_of, text_of, tokens_of, yes_with
from support.servers import chat_body, stream_of, text_chunks, wait_until

LONG = "It came out in {1965:0.4}. It is by {Jack Kerouac:0.05}. Kerouac set it in {Missouri:0.9}."


def is_replayed_alike(stored):
    transcript = transcript_of(stored)
    again = asyncio.run(check_again(transcript, transcript.plan))
    return decides_alike(stored, again) and "".join(again.released) == stored.released


async def rate(generation):
    if not generation.pattern:
        return yes_with(0.3)
    if "Uncertainty" in generation.pattern:
        return "Reason: The subject is obscure.\nUncertainty: 70%"
    return "Reason: I am guessing here.\nConfidence: 20%\n\n" * generation.pattern.count("Phrase")


def test_a_record_has_both_texts_and_only_its_owner_can_read_it():
    (response,) = record([chat_body(user="ada@example.com", metadata={"name": "Ada"})])
    (stored,) = records()
    assert (stored.id, stored.text) == (response.json()["id"], text_of(STONER))
    assert stored.released == response.json()["choices"][0]["message"]["content"] != stored.text
    assert not any(name in all_bytes() for name in (b"example.com", b"Ada"))
    assert {path.stat().st_mode & 0o077 for path in (RECORD, *RECORD.rglob("*"))} == {0}
    assert pandas.read_json(segments.segments_in(RECORD)[0], lines=True)["text"][0] == stored.text


def test_without_the_setting_nothing_is_written(upstream, tmp_path, monkeypatch):
    for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with serving("--upstream", upstream[1], "--shadow") as gateway:
        assert "Kerouac" in httpx2.post(f"{gateway.url}/chat/completions", json=chat_body()).text
    (log,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert "Stoner" not in log.read_text()


@pytest.mark.parametrize("action", ["mask", "cut", "drop", "annotate"])
@pytest.mark.parametrize("method", ["logprob", "taa", "p_true"])
def test_a_replay_gives_the_same_decisions(method, action):
    record([chat_body()], ScriptedEngine(LONG, rate), method=method, action=action, max_check_calls=2)
    (stored,) = records()
    assert any(span.doubtful for fragment in stored.fragments for span in fragment.spans)
    assert is_replayed_alike(stored)


def test_a_replay_has_the_reasoning_a_tool_call_and_a_logprob_of_minus_infinity():
    thought = [delta(tokens=[token], reasoning=token.text) for token in tokens_of("By {Jack Kerouac:0.05}. ")]
    call = delta(tool_calls=[{"index": 0, "id": "1", "function": {"name": "search", "arguments": "{}"}}])
    odd = delta(" Ohio", [Token(" Ohio", -math.inf)])
    script = [*thought, *deltas_of("It is by Jack Kerouac", finish_reason=None), call, odd, *deltas_of(".")]
    record([chat_body()], ScriptedEngine(script))
    (stored,) = records()
    assert stored.released.count("[Uncertain]") == 2
    assert is_replayed_alike(stored)


def test_a_long_history_is_capped_and_an_image_is_a_hash():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 9000}}
    earlier = [{"role": role, "content": "words " * 3000} for role in ("user", "assistant") * 20]
    last = {"role": "user", "content": [{"type": "text", "text": "Who is this?"}, image]}
    record([chat_body(messages=[*earlier, last])])
    assert records()[0].messages[-1]["content"].startswith("Who is this?\n[image_url sha256:")
    assert b"QUJD" not in all_bytes()
    assert len(all_bytes()) < 30_000


@pytest.mark.parametrize(
    ("path", "body"), [("/v1/completions", {"prompt": ["A?", "B?"]}), ("/v1/responses", {"input": "A?"})]
)
def test_every_dialect_is_recorded_under_the_id_that_its_client_got(path, body):
    (response,) = record([body], path=path)
    assert sorted(each.key for each in records()) == [
        (response.json()["id"], at) for at in range(len(body.get("prompt", "A")))
    ]


def test_only_the_set_share_is_kept():
    record(map(question, range(200)), audit_rate=0.25)
    assert 20 < len(records()) < 90


def test_show_explains_every_span_with_taas_reasons(capsys):
    (response,) = record([chat_body()], ScriptedEngine(LONG, rate), method="taa")
    status, said = demur(capsys, "audit show record", response.json()["id"])
    assert status == 0
    assert all(
        part in said
        for part in ("«Jack Kerouac» withheld (taa) taa 0.20", "I am guessing", "the same decisions")
    )
    (response,) = record([chat_body()], ScriptedEngine(LONG))
    assert "«Missouri» left logprob 0.9" in demur(capsys, "audit show record", response.json()["id"])[1]


def test_show_finds_by_user_time_and_phrase_and_keeps_text_as_text(capsys):
    asked = [{"role": "user", "content": 'Wer schrieb "ÖL" \x1b[2J[bold]?'}]
    ours, theirs = (
        each.json()["id"] for each in record([chat_body(user="ada", messages=asked), chat_body()])
    )
    for search in (["--user", "ada"], ["--phrase", 'schrieb "öl"']):
        said = demur(capsys, "audit show record", *search)[1]
        assert (ours in said, theirs in said, "\x1b" in said, "[bold]" in said) == (True, False, False, True)
    assert theirs in demur(capsys, "audit show record --since 1h")[1]
    assert demur(capsys, "audit show record --until 1h")[0] == 2


@pytest.mark.parametrize("who", ["--user ada", "--user ada-in-body", "--chat 7"])
def test_forget_leaves_none_of_their_text(capsys, who):
    named = {"audit_user_header": "X-User", "audit_chat_header": "X-Chat"}
    record([question("private", user="ada-in-body")] * 3, headers={"x-user": "ada", "x-chat": "7"}, **named)
    record([question("other")], headers={"x-user": "bob", "x-chat": "8"}, **named)
    demur(capsys, "audit sample record")
    with segments.segments_in(RECORD)[0].open("ab") as killed:
        killed.write(b'{"format":1,"text":"private')
    assert "Erased 3 records" in demur(capsys, f"audit forget record {who}")[1]
    assert b"private" not in all_bytes()
    assert len(records()) == 1


def test_forget_reaches_a_reply_that_is_still_streaming(configured, vllm):
    vllm.reply = [*text_chunks("So. "), 0.5, *stream_of(STONER)]
    with configured(audit=RECORD) as client:
        stream = client.chat.completions.create(**question("private", user="ada", stream=True))
        forget(folder := RecordFolder.open(RECORD), [folder.hashed("user", "ada")])
        list(stream)
        vllm.reply = stream_of(STONER)
        client.chat.completions.create(**question("later", user="ada"))
    assert [each.messages[0]["content"] for each in records()] == ["Who wrote novel later?"]


def test_replicas_write_to_one_folder_while_another_user_is_forgotten():
    folder = RecordFolder.create(RECORD)
    with ThreadPoolExecutor(3) as pool:
        bodies = [question(at, user=("ada", "bob")[at % 2]) for at in range(100)]
        replicas = [pool.submit(record, bodies) for _ in range(3)]
        while not all(replica.done() for replica in replicas):
            forget(folder, [folder.hashed("user", "ada")])
    forget(folder, [folder.hashed("user", "ada")])
    assert len({each.id for each in records()}) == 150


def test_half_a_line_is_passed_over_and_then_mended():
    record([chat_body()])
    (segment,) = segments.segments_in(RECORD)
    whole = segment.read_bytes()
    segment.write_bytes(whole + whole[:100])
    assert len(records()) == 1
    record([])
    assert segment.read_bytes() == whole


def test_old_replies_go_by_age_and_by_size_unless_they_are_out_for_labelling(capsys):
    record(map(question, range(10)))
    demur(capsys, "audit sample record --rows 3")
    record(map(question, range(10, 600)), audit_max_mb=1)
    assert 2**19 < len(all_bytes()) < 1.05 * 2**20
    numbers = sorted(int(each.messages[0]["content"][16:-1]) for each in records())
    assert (sum(number < 10 for number in numbers), numbers[-1]) == (3, 599)
    record([], audit_days=1e-9)
    assert len(records()) == 3
    assert "Erased 0" in demur(capsys, "audit forget record --older-than 0d")[1]
    assert "Erased 3" in demur(capsys, "audit forget record --older-than 0d --held")[1]


def test_a_full_disk_loses_records_and_no_reply(configured, monkeypatch, caplog, capsys):
    class Full(segments.FileIO):
        def write(self, data):
            super().write(data[:50])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with configured(audit=RECORD) as client:

        def ask_and_see(metric):
            assert client.chat.completions.create(**chat_body()).choices
            wait_until(lambda: metric in httpx2.get(str(client.base_url.join("/metrics"))).text)

        ask_and_see("demur_audit_records_total 1.0")
        with monkeypatch.context() as disk:
            disk.setattr(segments, "FileIO", Full)
            ask_and_see('demur_audit_lost_total{reason="disk"} 1.0')
        ask_and_see("demur_audit_records_total 2.0")
    assert "No space left" in caplog.text
    assert len(list(map(json.loads, segments.segments_in(RECORD)[0].read_bytes().splitlines()))) == 2
    assert "Records lost: 1 (33.3%)" in demur(capsys, "audit check record")[1]


def test_a_disk_that_hangs_holds_up_no_reply(configured, monkeypatch):
    unstuck, append = threading.Event(), segments.append
    monkeypatch.setattr(segments, "append", lambda *arguments: unstuck.wait() and append(*arguments))
    with configured(audit=RECORD) as client:
        for _ in range(20):
            client.chat.completions.create(**chat_body(), timeout=10)
        unstuck.set()
    assert len(records()) == 20


def test_a_later_format_and_another_folder_are_refused(capsys):
    record([chat_body()])
    (segment,) = segments.segments_in(RECORD)
    segment.write_bytes(segment.read_bytes().replace(b'"format":2', b'"format":3'))
    for command in ("check record", "show record", "forget record --older-than 0d"):
        assert "needs a later Demur" in demur(capsys, f"audit {command}")[1]
    Path("other").mkdir()
    assert "not an audit record" in demur(capsys, "audit show other")[1]
