"""Runs the gateway as the image would, with no container."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.servers import free_port, wait_until

ROOT = Path(__file__).parents[2]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def instruction(name):
    """What follows the Dockerfile's last instruction of that name."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)[-1]


def image_environment():
    return dict(pair.split("=", 1) for pair in shlex.split(instruction("ENV")) if pair.startswith("DEMUR_"))


def passes_health_check(port):
    _, *arguments = json.loads(instruction("HEALTHCHECK").partition(" CMD ")[2])
    check = subprocess.run([sys.executable, *arguments], env={"DEMUR_PORT": str(port)}, capture_output=True)
    return check.returncode == 0


@contextmanager
def process(command, log, **options):
    """Gives a check that fails, with the log, once the process has ended."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as child:

        def is_alive():
            assert child.poll() is None, log.read_text()[-2000:]
            return True

        try:
            yield is_alive
        finally:
            child.kill()


def entrypoint():
    name, *arguments = json.loads(instruction("ENTRYPOINT"))
    return [Path(sys.executable).with_name(name), *arguments]


@contextmanager
def container(root, environment, engine, working_dir=None):
    """The gateway's URL. `root` stands for the container's files; only the addresses are changed."""
    port, log = free_port(), root / "gateway.log"
    addresses = {"DEMUR_HOST": "127.0.0.1", "DEMUR_PORT": str(port), "DEMUR_UPSTREAM": f"{engine}/v1"}
    with process(
        entrypoint() + json.loads(instruction("CMD")),
        log,
        cwd=f"{root}{working_dir or instruction('WORKDIR')}",
        env=image_environment() | environment | addresses,
    ) as is_alive:
        wait_until(lambda: is_alive() and f":{port}/v1" in log.read_text(), seconds=120)
        assert passes_health_check(port)
        yield f"http://127.0.0.1:{port}"
