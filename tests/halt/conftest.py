import pytest
from typer.testing import CliRunner

from demur.cli.main import app


@pytest.fixture
def demur(upstream):
    def run(*arguments):
        flags = ["--upstream", upstream[1], *(["--cache", "cache"] if arguments[0] != "ask" else [])]
        result = CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run
