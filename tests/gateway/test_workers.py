"""`demur serve --workers`, as processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.command import run, serving
from support.script import STONER
from support.servers import chat_body, ending, stream_of, text_chunks, wait_until


def ask(url):
    return httpx2.post(f"{url}/chat/completions", json=chat_body(), timeout=30)


def total(url, name, **labels):
    families = text_string_to_metric_families(httpx2.get(url.removesuffix("v1") + "metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def second_worker(gateway):
    (worker,) = (
        each for each in psutil.Process(gateway.process.pid).children() if "spawn_main" in str(each.cmdline())
    )
    return worker


def by_each(gateway, request):
    """Starts one request on each worker, by pausing the other until it has been taken."""
    first, second = psutil.Process(gateway.process.pid), second_worker(gateway)
    started = []
    for paused in (first, second):
        paused.suspend()
        try:
            started.append(request())
        finally:
            paused.resume()
    return started


def slow_reply(seconds):
    return [*text_chunks("It is so. "), seconds, *text_chunks(STONER), *ending()]


def test_two_workers_keep_one_set_of_metrics_and_one_record(upstream, vllm):
    with serving("--upstream", upstream[1], "--workers", 2, "--audit", "record") as gateway:
        url = gateway.url
        replies = by_each(gateway, lambda: ask(url).json()["choices"][0]["message"]["content"])
        assert replies[0] == replies[1]
        assert "[Uncertain]" in replies[0]
        wait_until(lambda: total(url, "demur_audit_records_total") == 2)
        for _ in range(4):
            assert total(url, "demur_requests_total", status="200") == 2
            assert total(url, "demur_time_to_first_text_seconds_bucket", le="+Inf") == 2
            assert total(url, "demur_engine_up") == 1
    assert sum(len(path.read_bytes().splitlines()) for path in Path("record").glob("*.jsonl")) == 2
    assert gateway.log.count("Ready") == 1


def test_the_limit_is_of_all_workers_and_a_stop_lets_each_finish(upstream, vllm, monkeypatch):
    monkeypatch.setenv("DEMUR_MAX_REQUESTS", "2")
    with serving("--upstream", upstream[1], "--workers", 2) as gateway, ThreadPoolExecutor() as pool:
        url, vllm.reply = gateway.url, slow_reply(4.0)

        def start():
            before, reply = len(vllm.requests), pool.submit(ask, url)
            wait_until(lambda: len(vllm.requests) > before, 30)
            return reply

        replies, worker = by_each(gateway, start), second_worker(gateway)
        assert ask(url).json()["error"]["code"] == "overloaded"
        for process in (worker.pid, gateway.process.pid):  # as a terminal or systemd does
            os.kill(process, signal.SIGTERM)
        assert [reply.result().status_code for reply in replies] == [200, 200]
        assert gateway.process.wait(30) == 0
        assert not worker.is_running()


@pytest.mark.parametrize("killed", ["first", "second"])
def test_no_worker_outlives_another(upstream, vllm, killed):
    vllm.reply = stream_of(STONER)
    with serving("--upstream", upstream[1], "--workers", 2) as gateway:
        assert gateway.url
        worker = second_worker(gateway)
        (gateway.process if killed == "first" else worker).kill()
        assert gateway.process.wait(30) == (-signal.SIGKILL if killed == "first" else 1)
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 30)
        assert ("A worker has died" in gateway.log) == (killed == "second")


def test_the_embedded_engine_takes_one_worker():
    refused = run("serve", "--workers", 2)
    assert (refused.returncode, "Add --upstream or --vllm" in refused.stderr) == (2, True)
