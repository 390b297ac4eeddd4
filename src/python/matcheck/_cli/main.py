"""The `matcheck` command's output and exit codes."""

import contextlib
import dataclasses
import io
import json
import math
import signal
import sys
from typing import NoReturn

from matcheck._reports import Verdict
from matcheck._text import printable

_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
_COULD_NOT_RUN = 2


def _for_json(value: object) -> object:
    """JSON has no NaN, infinity or complex number."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, complex):
        return _for_json({"real": value.real, "imag": value.imag})
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _execute(command_line: list[str]) -> int:
    # Imported here, so that a failure to load is no exit code 1, and `run` loads no file reader.
    from matcheck._cli import arguments
    from matcheck._cli.run import run_program

    flags = arguments.parse(command_line)
    if flags.command == "run":
        return run_program(flags)
    from matcheck._cli import commands

    report = commands.BY_NAME[flags.command](flags)
    text = json.dumps(_for_json(dataclasses.asdict(report))) if flags.json else report.text
    print(text, flush=True)
    return _EXIT_CODES[report.verdict]


def main(command_line: list[str] | None = None) -> int:
    command_line = sys.argv[1:] if command_line is None else command_line
    try:
        return _execute(command_line)
    except (SystemExit, KeyboardInterrupt):
        raise
    # Python would exit with 1, which means a wrong tensor. A panic in Rust is no Exception.
    except BaseException as error:
        message = "out of memory" if isinstance(error, MemoryError) else str(error)
        if not isinstance(error, ValueError | TypeError | OSError | MemoryError):
            message = f"{type(error).__name__}: {message}"
    with contextlib.suppress(OSError):
        print(f"matcheck: {printable(message)}", file=sys.stderr)
    # The flags may not have been parsed. After `run`, --json names a file.
    if "--json" in command_line and command_line[0] != "run":
        with contextlib.suppress(OSError):
            print(json.dumps({"verdict": "error", "text": message}), flush=True)
    return _COULD_NOT_RUN


def run() -> NoReturn:
    # Python's own handlers would wait for the C++ call, and make a closed pipe look like a failure.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())
