"""The `demur` command as a process."""

import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.servers import wait_until

# Importing torch fails, as it does without the `local` extra.
WITHOUT_TORCH = """
import sys

class NoTorch:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoTorch)
from demur.cli.main import main
main()
"""


def command(*arguments):
    return [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]


def run(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=120, check=False)


class Served:
    def __init__(self, process, path):
        self.process = process
        self._path = path

    @property
    def log(self):
        return self._path.read_text()

    @property
    def url(self):
        wait_until(lambda: "Ready" in self.log or self.process.poll() is not None, 300)
        found = re.search(r"Ready.*(http://\S+/v1)", self.log)
        assert found, self.log
        return found[1]


@contextmanager
def serving(*arguments):
    path = Path(tempfile.mkstemp(dir=Path.cwd(), suffix=".log")[1])
    with (
        path.open("w") as log,
        subprocess.Popen(command("serve", "--port", "0", *arguments), stderr=log) as process,
    ):
        try:
            yield Served(process, path)
        finally:
            process.terminate()
