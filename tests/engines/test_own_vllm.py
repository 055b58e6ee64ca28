"""`demur serve --vllm`, with a stand-in for the `vllm` command that has a worker, as vLLM does."""

import json
import os
import signal
import sys
from pathlib import Path

import httpx2
import pytest

from support.command import run, serving
from support.servers import chat_body, wait_until

STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, subprocess, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
worker = subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE)
key = os.environ["VLLM_API_KEY"]
started = dict(flags=sys.argv[1:], pids=[os.getpid(), worker.pid], key=key, variables=dict(os.environ))
pathlib.Path("started.json").write_text(json.dumps(started))
print("loading with", key, flush=True)
if "--fail" in sys.argv:
    sys.exit("CUDA out of memory")
import uvicorn
from support.servers import HANG, FakeVllm, text_chunks
vllm = FakeVllm()
vllm.reply = [*text_chunks("So"), HANG] if "--hang" in sys.argv else vllm.reply
uvicorn.run(vllm.app, port=int(sys.argv[sys.argv.index("--port") + 1]), log_level="error")
"""


@pytest.fixture(autouse=True)
def own_program(tmp_path, monkeypatch):
    (tmp_path / "vllm").write_text(STAND_IN)
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


def started():
    return json.loads(Path("started.json").read_text())


def has_ended():
    states = [Path(f"/proc/{pid}/stat") for pid in started()["pids"]]
    return not any(state.exists() and ") Z " not in state.read_text() for state in states)


def adapter(name, rank):
    Path(name).mkdir()
    Path(name, "adapter_config.json").write_text(json.dumps({"r": rank}))
    return "--adapter", f"{name}={name}"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_it_serves_through_vllm_and_ends_it(stop, monkeypatch):
    monkeypatch.setenv("DEMUR_CHECKER_KEY", "private")
    with serving("--vllm", "--model", "base", *adapter("tuned", 8), "--", "--dtype", "half") as gateway:
        assert "[Uncertain]" in httpx2.post(f"{gateway.url}/chat/completions", json=chat_body()).text
        assert not has_ended()
        gateway.process.send_signal(stop)
        assert gateway.process.wait() == (-stop if stop == signal.SIGKILL else 0)
    wait_until(has_ended)
    flags = " ".join(started()["flags"])
    assert flags.startswith("serve base --host 127.0.0.1 --port ")
    assert flags.endswith("--lora-modules tuned=tuned --max-lora-rank 16 --max-loras 1 --dtype half")
    assert "loading with [key]" in gateway.log
    assert "DEMUR_CHECKER_KEY" not in started()["variables"]


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_named_program_runs_with_its_own_environment_on_the_path(tmp_path, monkeypatch, source):
    folder = tmp_path / "etc/env/bin"
    folder.mkdir(parents=True)
    Path("vllm").rename(folder / "vllm")
    Path("etc/demur.toml").write_text("vllm_program = 'env/bin/vllm'" * (source == "file"))
    monkeypatch.setenv("DEMUR_VLLM_PROGRAM", "etc/env/bin/vllm" * (source == "variable"))
    with serving("--vllm", "--model", "base", "--config", "etc/demur.toml") as gateway:
        assert "[Uncertain]" in httpx2.post(f"{gateway.url}/chat/completions", json=chat_body()).text
    assert started()["variables"]["PATH"] == f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        ("", "no `vllm` on PATH"),
        ("absent", "absent is not a program"),
        (".", "not a program"),
        ("moved", "Cannot run"),
    ],
)
def test_without_the_program_the_error_has_the_manuals_commands(tmp_path, monkeypatch, program, fault):
    Path("vllm").rename("moved").write_text(f"#!{tmp_path}/gone/python")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DEMUR_VLLM_PROGRAM", program)
    result = run("serve", "--port", "0", "--vllm")
    assert (result.returncode, fault in result.stderr) == (2, True)
    commands = [line.strip() for line in result.stderr.splitlines() if line.startswith("  ")]
    assert len(commands) == 3
    assert "\n".join(commands) in (Path(__file__).parents[2] / "docs/engines.md").read_text(encoding="utf-8")


def test_a_failed_start_ends_the_gateway_with_vllms_last_lines():
    result = run("serve", "--port", "0", "--vllm", *adapter("a", 8), *adapter("b", 40), "--", "--fail")
    assert result.returncode == 1
    assert result.stderr.endswith("It last said:\nloading with [key]\nCUDA out of memory\n")
    assert "--max-lora-rank 64 --max-loras 3" in " ".join(started()["flags"])  # with the shipped adapter
    assert has_ended()


def test_a_second_signal_ends_the_grace(monkeypatch):
    monkeypatch.setenv("DEMUR_GRACE", "600")
    with (
        serving("--vllm", "--model", "base", "--", "--hang") as gateway,
        httpx2.stream("POST", f"{gateway.url}/chat/completions", json=chat_body(stream=True)),
    ):
        gateway.process.terminate()
        wait_until(lambda: httpx2.get(gateway.url.replace("/v1", "/ready")).status_code == 503)
        gateway.process.terminate()
        assert gateway.process.wait(60) == 0


def test_the_gateway_dies_with_vllm():
    with serving("--vllm", "--model", "base") as gateway:
        assert gateway.url
        os.kill(started()["pids"][0], signal.SIGKILL)
        assert gateway.process.wait(30) == 1
    assert "vLLM ended with status -9" in gateway.log
    assert has_ended()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--vllm", "--", "--host=0.0.0.0"], "loopback"),
        (["--vllm", "--", "--lora_modules", "a=b"], "--adapter"),
        (["--vllm", "--", "--port", "many"], "--port"),
        (["--vllm", "--upstream", "http://127.0.0.1:1/v1"], "only one"),
        (["--", "--dtype", "half"], "need --vllm"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_it_starts(arguments, named):
    result = run("serve", "--port", "0", *arguments)
    assert (result.returncode, named in result.stderr) == (2, True)
    assert not Path("started.json").exists()
