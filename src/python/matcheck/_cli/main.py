"""The `matcheck` command's output and exit codes."""

import dataclasses
import io
import json
import math
import signal
import sys
from typing import NoReturn

from matcheck._cli import arguments, commands
from matcheck._cli.run import run_program
from matcheck._reports import Verdict
from matcheck._text import printable

_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
_BAD_INPUT = 2


def _for_json(value: object) -> object:
    """JSON has no NaN, infinity or complex number."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, complex):
        return _for_json({"real": value.real, "imag": value.imag})
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def main(command_line: list[str] | None = None) -> int:
    try:
        flags = arguments.parse(command_line)
        if flags.command == "run":
            return run_program(flags)
        report = commands.BY_NAME[flags.command](flags)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"matcheck: {printable(str(error))}", file=sys.stderr)
        return _BAD_INPUT
    print(json.dumps(_for_json(dataclasses.asdict(report))) if flags.json else report.text)
    return _EXIT_CODES[report.verdict]


def run() -> NoReturn:
    # Python's own handlers would wait for the C++ call, and make a closed pipe look like a failure.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())
