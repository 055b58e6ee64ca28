"""Runs each guide's commands and Python blocks, in order, against the stand-in engine."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from unittest.mock import patch

import httpx2
import pytest
from markdown_it import MarkdownIt

from demur.calibration.questions import questions_by_level
from demur.cli.main import load_command
from support.command import Served
from support.fields import streaming
from support.quiz import knowledge, pupil, question, quiz_model, year
from support.record import sheet_rows, write_rows
from support.servers import free_port

PAGES = sorted((Path(__file__).parents[2] / "docs/guides").glob("*.md"))
INSTALLS = re.compile(r"^(\S*pip|make|git|cd|source|python3? -m venv)\b|demur halt train")
OTHER_SERVER = re.compile(r"^(docker|helm|kubectl|\S*vllm)\b|--vllm\b|--adapter\b")
ADDRESS = re.compile(r"(?:https?://|(?=127\.0\.0\.1:))([\w.:-]+)")

# The stand-in is sure of half of these towers and right. On the others it doubts, and says 1999.
TOWERS = [number for number in range(2800) if (knowledge(number)[0] > 0.5) == knowledge(number)[1]]
PUPIL = pupil([each for level in questions_by_level().values() for each in level], skill=2)


def model(body):
    if "response_format" in body:
        return streaming('{"total": 1200.5, "contact_email": "a@acme.test", "vat": 228.1, "year": 2022}')
    return quiz_model(body) if re.search(r"tower \d", json.dumps(body["messages"])) else PUPIL(body)


def steps_of(page):
    """Yields ("python", block) or ("console", command). A command may span several lines."""
    for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if block.info == "python":
            yield "python", block.content
        elif block.info == "console":
            lines = iter(block.content.splitlines())
            for command in (line[2:] for line in lines if line.startswith("$ ")):
                while is_unfinished(command):
                    command += "\n" + next(lines)
                yield "console", command


def is_unfinished(command):
    syntax = subprocess.run(["bash", "-nc", command], capture_output=True, check=False)
    return command.endswith("\\") or bool(syntax.stderr)


def parse_options(command):
    """Raises if a `demur` command has an option or a value that the CLI does not accept."""
    if found := re.match(r"(?:\w+=\S* )*demur ((?:halt |audit )?\w+)(.*)", command.replace("\\\n", "")):
        words = takewhile(
            lambda word: word not in ("|", ">", "&"), shlex.split(found[2], comments=True, posix=False)
        )
        load_command(found[1]).make_context("demur", shlex.split(" ".join(words)))


def shell(command):
    ended = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, timeout=120, check=False
    )
    assert ended.returncode == 0, f"$ {command}\n{ended.stdout}{ended.stderr}"
    return ended.stdout


class Reader:
    """Follows one guide. Also stands in for the users who send traffic and the people who label it."""

    def __init__(self, engine, port, server):
        self.engine, self.gateway = ADDRESS.search(engine)[1], f"127.0.0.1:{port}"
        self.port, self.server = port, server
        self.serve_command = ""
        self.needs_traffic = self.gateway_was_skipped = False
        self.variables = {}

    def follow(self, language, step):
        step = re.sub(r"localhost|0\.0\.0\.0", "127.0.0.1", step).replace("127.0.0.1:8001", self.engine)
        step = re.sub(r"(?<=:)8000\b|(?<=--port )8000\b", str(self.port), step)
        if self.skips(step):
            parse_options(step)
        elif language == "python":
            exec(step, self.variables)
        elif step.startswith("export "):
            os.environ.update(pair.split("=", 1) for pair in shell(f"{step}\nenv -0").split("\0") if pair)
        elif re.match(r"(\w+=\S* )*demur serve", step):
            self.serve(step.removesuffix("&"))
            self.needs_traffic, self.gateway_was_skipped = "--audit" in step, False
        else:
            if self.needs_traffic and step.startswith("demur audit"):
                self.send_traffic()
            for sheet in re.findall(r"--labels (\S+)", step):
                self.label(sheet)
            shell(f"{step} --limit 100" if step == "demur calibrate" else step)  # 1,000 would be slow

    def skips(self, step):
        """No step that names a server other than the test's own two is ever run."""
        addresses = set(ADDRESS.findall(step))
        if OTHER_SERVER.search(step) or addresses - {self.engine, self.gateway}:
            self.gateway_was_skipped = True
            return True
        return INSTALLS.search(step) or (self.gateway_was_skipped and self.gateway in addresses)

    def serve(self, command):
        self.server.close()
        self.serve_command, path = command, Path("serve.log")
        with path.open("w") as log:
            process = subprocess.Popen(["bash", "-c", f"exec env {command}"], stderr=log)
        self.server.enter_context(process)
        self.server.callback(process.terminate)
        assert self.gateway in Served(process, path).url

    def send_traffic(self):
        def ask(number):
            body = {"messages": [{"role": "user", "content": question(number)}]}
            http.post("/v1/chat/completions", json=body).raise_for_status()

        with (
            httpx2.Client(base_url=f"http://{self.gateway}", timeout=60) as http,
            ThreadPoolExecutor(4) as pool,
        ):
            list(pool.map(ask, TOWERS))
        self.serve(self.serve_command)  # a restart, so that every record is on disk
        self.needs_traffic = False

    def label(self, sheet):
        rows = [row | {"label": "wrong" if "1999" in row["claim"] else "right"} for row in sheet_rows(sheet)]
        write_rows(rows, sheet)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_step_of_the_guide_succeeds(page, upstream, vllm, tmp_path):
    vllm.reply, port = model, free_port()
    rows = [{"question": question(number), "answer": year(number)} for number in TOWERS[:250]]
    write_rows(rows, "questions.csv")
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DEMUR_UPSTREAM": upstream[1],
        "DEMUR_PORT": str(port),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    steps = list(steps_of(page))
    assert steps
    with patch.dict(os.environ, environment), ExitStack() as server:
        reader = Reader(upstream[1], port, server)
        for language, step in steps:
            reader.follow(language, step)


def test_a_command_that_is_not_run_must_still_parse():
    parse_options("demur serve --vllm --model M -- --max-model-len 8192")
    with pytest.raises(Exception, match="No such option"):
        parse_options("demur halt train halt-data \\\n  --no-such-option")
