import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.script import QUESTION

STREAMED = ["streamedChat", "streamedCompletion", "streamedResponse"]

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")


def ask(demur, way):
    command = ["node", Path(__file__).with_name("ask.mjs"), way, demur.model, QUESTION]
    environment = os.environ | {"OPENAI_BASE_URL": demur.url, "OPENAI_API_KEY": demur.key}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)


@pytest.mark.parametrize("way", ["chat", "completion", "response", *STREAMED])
def test_a_reply_is_masked(demur, way, assert_masked):
    done = ask(demur, way)
    assert done.returncode == 0, done.stderr
    text, report = json.loads(done.stdout)
    assert_masked(text, report)


@pytest.mark.usefixtures("breaking_off")
@pytest.mark.parametrize("way", STREAMED)
def test_a_stream_that_breaks_off_throws(demur, way):
    done = ask(demur, way)
    assert (done.returncode, done.stdout) == (1, "")
    assert "The engine failed in mid-reply" in done.stderr
