"""`matcheck run`: starts a program with the preload library, and sums up what it checked."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from matcheck._cli import child, outputs
from matcheck._cli.records import Records, preload_library

PURPOSE = "check the BLAS and llama.cpp products of an unmodified program"


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 1")


def add_flags(run: argparse.ArgumentParser) -> None:
    run.usage = "%(prog)s [--json FILE] [--rate R] [--evidence DIR] [--metrics FILE] -- PROGRAM..."
    run.epilog = "The exit code is the program's, except that a failed check turns 0 into 1."
    run.add_argument("--json", type=Path, metavar="FILE", help="write the summary as JSON")
    run.add_argument("--rate", type=_share, metavar="R", help="the share of calls to check")
    run.add_argument("--evidence", type=Path, metavar="DIR", help="save failed calls here")
    run.add_argument("--metrics", type=Path, metavar="FILE", help="keep Prometheus text here")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def _environment(flags: argparse.Namespace, records: Records) -> dict[bytes, bytes]:
    library = preload_library()
    # The loader splits its list at these, and has no way to quote them.
    if {" ", ":"} & set(str(library)):
        link = records.directory / library.name
        link.symlink_to(library)
        library = link
    environment = child.inherited_environment()
    settings = {
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".rstrip(),
        "MATCHECK_RECORDS": records.directory,
        "MATCHECK_RATE": flags.rate,
        "MATCHECK_EVIDENCE": flags.evidence and flags.evidence.absolute(),
    }
    for name, value in settings.items():
        if value is not None:
            environment[name.encode()] = os.fsencode(str(value))
    return environment


def run_program(flags: argparse.Namespace) -> int:
    program = flags.program[1:] if flags.program[:1] == ["--"] else flags.program
    if not program:
        raise ValueError("run needs a program, as in: matcheck run -- ./program")
    if flags.json and flags.metrics and flags.json.resolve() == flags.metrics.resolve():
        raise ValueError(f"--json and --metrics both name {flags.json}")
    summary_file = outputs.Output("--json", flags.json, mark=b'{"checked": ')
    metrics_file = outputs.Output("--metrics", flags.metrics, mark=b"# HELP matcheck_")
    if flags.evidence:
        outputs.make_folder("--evidence", flags.evidence)

    with tempfile.TemporaryDirectory(prefix="matcheck-", ignore_cleanup_errors=True) as directory:
        records = Records(Path(directory).absolute())
        status = child.run(
            program, _environment(flags, records), lambda: metrics_file.refresh(records.metrics)
        )
        summary = records.summary()
        metrics_file.write(records.metrics())
    summary_file.write(json.dumps(summary) + "\n")
    outputs.tell(outputs.summary_text(summary))
    return child.pass_on(status) or int(summary["failed"] > 0)
