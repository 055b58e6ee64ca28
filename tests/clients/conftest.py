"""`demur serve` in front of a stand-in for vLLM, or with DEMUR_TEST_UPSTREAM in front of the real one."""

import os
import subprocess
import sys
from dataclasses import dataclass

import httpx2
import pytest

from support.script import STONER
from support.servers import FakeVllm, ending, event, free_port, running, text_chunks, wait_until

UPSTREAM = os.environ.get("DEMUR_TEST_UPSTREAM")
KEY = "client-key"
HEARTBEAT = 0.02


@dataclass
class Demur:
    url: str
    key: str
    model: str


@pytest.fixture(scope="session")
def upstream():
    fake = FakeVllm()
    if UPSTREAM:
        yield fake, UPSTREAM
    else:
        with running(fake.app) as url:
            yield fake, f"{url}/v1"


@pytest.fixture(autouse=True)
def vllm(upstream):
    """The stand-in, which is idle in front of real vLLM. It pauses, so that each client meets heartbeats."""
    fake, pause = upstream[0], 5 * HEARTBEAT
    fake.reset()
    fake.reply = [*text_chunks(STONER), pause, *text_chunks(" It sold well. It is"), pause]
    fake.reply += [*text_chunks(" short."), *ending()]
    return fake


@pytest.fixture
def breaking_off(vllm):
    if UPSTREAM:
        pytest.skip("only the stand-in fails on cue")
    vllm.reply = [*text_chunks(f"It is a novel. {STONER}"), event({"error": {"message": "out of memory"}})]


@pytest.fixture
def assert_masked():
    def check(text, *reports):
        if UPSTREAM:
            assert "[Uncertain]" in text
        else:
            assert text == "The novel Stoner was written by [Uncertain]. It sold well. It is short."
        for report in reports:
            assert report["status"] == "checked"
            assert {text[span["start"] : span["end"]] for span in report["spans"]} == {"[Uncertain]"}

    return check


@pytest.fixture(scope="session")
def demur(upstream, tmp_path_factory):
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    settings = {"DEMUR_API_KEYS": KEY, "DEMUR_HEARTBEAT": str(HEARTBEAT)}
    if key := os.environ.get("DEMUR_TEST_KEY"):
        settings["DEMUR_UPSTREAM_KEY"] = key
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DEMUR_")}
    command = [sys.executable, "-m", "demur", "serve", "--upstream", upstream[1], "--port", str(port)]
    with subprocess.Popen(
        command, env=environment | settings, cwd=tmp_path_factory.mktemp("serve")
    ) as process:

        def models():
            assert process.poll() is None, "demur serve has ended"
            try:
                return httpx2.get(f"{url}/models", headers={"authorization": f"Bearer {KEY}"}).json()["data"]
            except httpx2.TransportError:
                return None

        try:
            wait_until(models, seconds=120)
            yield Demur(url, KEY, models()[0]["id"])
        finally:
            process.terminate()
