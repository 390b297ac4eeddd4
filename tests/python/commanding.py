"""Runs the `matcheck` command in this process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from matcheck._cli.main import main


def run(line):
    """The exit code, the output and the errors."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as error:
        code = main(shlex.split(line))
    return code, out.getvalue(), error.getvalue()


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def compared(arguments):
    """The exit code and the report."""
    code, out, _ = run(f"compare {arguments} --json")
    return code, strict_json(out)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)
