"""`matcheck run` on BLAS programs. tests/integrations has those of llama.cpp."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from matcheck._cli.records import preload_library

MATCHECK = [sys.executable, "-m", "matcheck"]
LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
WHEELS = Path(__file__).parents[2] / "build" / "packages" / "wheels"
ROUND = 16


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    sources = Path(__file__).parent / "programs"
    for command in (
        ["-c", "-fPIC", sources / "small_blas.cpp", sources / "multiply.cpp"],
        ["-shared", "small_blas.o", "-o", "libsmall_blas.so"],
        ["multiply.o", "-L.", "-lsmall_blas", f"-Wl,-rpath,{folder}", "-o", "multiply"],
        ["multiply.o", "small_blas.o", "-o", "with_own_blas"],
        ["multiply.o", "small_blas.o", "-static", "-o", "static"],
    ):
        subprocess.run(["g++", "-std=c++20", "-pthread", *command], cwd=folder, check=True)
    return folder


@pytest.fixture
def run(tmp_path):
    def run(*program, flags=(), environment=None, **options):
        result = subprocess.run(
            [*MATCHECK, "run", "--json", "summary.json", *flags, "--", *program],
            cwd=tmp_path,
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        return result, json.loads((tmp_path / "summary.json").read_text())

    return run


def counts(summary):
    return [summary[name] for name in ("checked", "failed", "inconclusive", "errors")]


@pytest.mark.parametrize(
    ("mode", "rounds"), [("once", 1), ("upward", 1), ("threads", 17), ("fork", 17), ("exit", 2)]
)
def test_each_call_counts_once_and_the_program_notices_nothing(run, built, mode, rounds):
    result, summary = run(built / "multiply", mode)
    assert counts(summary) == [rounds * ROUND, 0, 0, 0]
    assert {layer["name"]: layer["checked"] for layer in summary["layers"]} == {
        f"{letter}{routine}": 2 * rounds for letter in "sdcz" for routine in ("gemm", "gemv")
    }
    assert (result.returncode, summary["coverage"]) == (0, 1)
    assert result.stderr == f"matcheck: {rounds * ROUND} checked, 0 failed; coverage 100.0%\n"
    assert result.stdout == subprocess.check_output([built / "multiply", mode], text=True)


@pytest.mark.parametrize(("in_c", "in_fortran"), [("64_", "_64_"), ("_64", "_64")])
def test_names_with_a_suffix_are_checked(run, built, tmp_path, in_c, in_fortran):
    renaming = [
        f"--redefine-sym={old}={new}"
        for name in (f"{letter}{routine}" for letter in "sdcz" for routine in ("gemm", "gemv"))
        for old, new in ((f"cblas_{name}", f"cblas_{name}{in_c}"), (f"{name}_", name + in_fortran))
    ]
    for command in (
        *(["objcopy", *renaming, built / name, name] for name in ("small_blas.o", "multiply.o")),
        ["g++", "-pthread", "-shared", "small_blas.o", "-o", "librenamed.so"],
        ["g++", "-pthread", "multiply.o", tmp_path / "librenamed.so", "-o", "multiply"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    assert counts(run("./multiply", "once")[1]) == [ROUND, 0, 0, 0]
    assert counts(run("./multiply", "once", environment={"BUG": "tail"})[1]) == [ROUND, ROUND, 0, 0]


def test_children_count_even_if_they_are_killed(run, built):
    _, summary = run("sh", "-c", '"$0" once & "$0" kill; wait', built / "multiply")
    assert counts(summary) == [2 * ROUND, 0, 0, 0]


@pytest.mark.parametrize(
    ("bug", "failed"), [("tail", 16), ("beta", 16), ("element", 16), ("conjugate", 8)]
)
def test_a_planted_bug_is_caught_in_each_routine(run, built, bug, failed):
    result, summary = run(built / "multiply", "once", environment={"BUG": bug})
    assert counts(summary) == [ROUND, failed, 0, 0]
    assert result.returncode == 1
    assert "element [" in result.stderr


def test_only_exit_code_0_becomes_1(run, built):
    for environment in ({}, {"BUG": "tail"}):
        assert run(built / "multiply", "once", "7", environment=environment)[0].returncode == 7


def test_nan_is_never_a_pass(run, built):
    result, summary = run(built / "multiply", "nan")
    assert counts(summary) == [ROUND, 0, ROUND, 0]
    assert result.returncode == 0
    assert "16 inconclusive" in result.stderr


def test_evidence_replays(run, built, tmp_path):
    run(built / "multiply", "once", flags=["--evidence", "dumps"], environment={"BUG": "tail"})
    files = list((tmp_path / "dumps").iterdir())
    assert len(files) == ROUND
    assert subprocess.run([*MATCHECK, "replay", files[0]]).returncode == 1


def test_a_rate_skips_calls(run, built):
    _, summary = run(built / "multiply", "threads", flags=["--rate", "0.5"])
    assert summary["checked"] + summary["skipped"] == 17 * ROUND
    assert 0.3 < summary["checked"] / (17 * ROUND) < 0.7
    assert summary["coverage"] == 1


def test_a_budget_skips_calls_and_a_bad_variable_is_named(run, built):
    _, summary = run(built / "multiply", "once", environment={"MATCHECK_OVERHEAD_BUDGET": "1e-9"})
    assert (summary["checked"], summary["skipped"]) == (ROUND / 2, ROUND / 2)
    result, summary = run(built / "multiply", "once", environment={"MATCHECK_RATE": "half"})
    assert "MATCHECK_RATE is ignored" in result.stderr
    assert summary["checked"] == ROUND


@pytest.mark.parametrize(
    ("program", "flags", "reason"),
    [
        ("static", [], "did not load the preload library: it is statically linked"),
        ("with_own_blas", [], "no gemm or gemv of a shared BLAS"),
        ("multiply", ["--rate", "0"], "skipped by the rate"),
    ],
)
def test_it_says_why_nothing_was_checked(run, built, program, flags, reason):
    result, summary = run(built / program, "once", flags=flags)
    assert (result.returncode, summary["checked"]) == (0, 0)
    assert result.stderr.startswith("matcheck: nothing was checked")
    assert reason in result.stderr
    assert reason in summary["reason"]


def test_the_library_works_without_the_command(built, tmp_path):
    def errors(library):
        environment = {"LD_PRELOAD": str(library), "BUG": "tail"}
        command = [built / "multiply", "once"]
        return subprocess.run(command, env=environment, check=True, capture_output=True).stderr

    assert errors(preload_library()).count(b'matcheck: layer "') == ROUND
    assert b"nothing is checked" in errors(shutil.copy(preload_library(), tmp_path))


@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize("level", "23")
@pytest.mark.parametrize(
    ("program", "data", "blas"),
    [
        ("xblat{level}{letter}", "{letter}blat{level}.in", "blas"),
        ("xblat{level}{letter}", "{letter}blat{level}.in", "openblas-pthread"),
        ("x{letter}cblat{level}", "{letter}in{level}", "blas"),
    ],
)
def test_netlib_raises_no_alarm(run, tmp_path, letter, level, program, data, blas):
    program, data = (
        LIBRARIES / "blas" / x.format(letter=letter, level=level) for x in (program, data)
    )
    environment = {"LD_LIBRARY_PATH": str(LIBRARIES / blas), "OPENBLAS_NUM_THREADS": "1"}
    result, summary = run(program, input=data.read_text(), environment=environment)
    assert result.returncode == 0, result.stderr
    assert summary["checked"] > 1000
    assert counts(summary)[1:] == [0, 0, 0]
    log = result.stdout + "".join(path.read_text() for path in tmp_path.glob("*.out"))
    routine = f"{letter}gem{'v' if level == '2' else 'm'}"
    verdicts = [line for line in log.splitlines() if routine in line.lower()]
    assert len(verdicts) >= 2
    assert all("PASSED" in line for line in verdicts)


@pytest.mark.parametrize("is_wheel", [False, True])
def test_numpy_raises_no_alarm_and_gets_the_same_bits(run, is_wheel):
    """conda-forge's has a shared MKL, and the wheels an OpenBLAS with names of their own."""
    script = """if True:
        import hashlib, numpy as np
        np.seterr(all="raise")
        random = np.random.default_rng(1)
        for dtype in "fdFD":
            a, b = (random.standard_normal((300, 300, 2)) @ [1, 1j] for _ in "ab")
            a, b = (x.astype(dtype) if dtype in "FD" else x.real.astype(dtype) for x in (a, b))
            for c in (a @ b, a.T @ b[:, :100], a[:7] @ b.T, a @ b[0], a[:, 0] @ b):
                print(hashlib.sha256(c.tobytes()).hexdigest())"""
    if is_wheel:
        if not WHEELS.exists():
            pytest.skip("cmake/dev.sh python fetches the wheels")
        script = f"import sys; sys.path.insert(0, {str(WHEELS)!r})\n{script}"
        script += "\nimport scipy.linalg.blas; scipy.linalg.blas.zgemm(2j, a, b, 1 - 1j, a)"
    result, summary = run(sys.executable, "-c", script)
    assert summary["checked"] >= 20 + is_wheel
    assert counts(summary)[1:] == [0, 0, 0]
    assert result.stdout == subprocess.check_output([sys.executable, "-c", script], text=True)


def test_large_outputs_in_place_are_saved_whole(run):
    script = """if True:
        import ctypes, numpy as np
        ctypes.CDLL("libopenblas.so.0", ctypes.RTLD_GLOBAL)
        gemm, random = ctypes.CDLL(None).cblas_sgemm, np.random.default_rng(1)
        for m, n in (603, 517), (3, 100_001), (50_001, 7), (1030, 1024):
            for layout, lead in (101, n + 5), (102, m + 5):
                a, b, c = (random.standard_normal((m + 5) * (n + 5), "f") for _ in "abc")
                lda, ldb = (2, n) if layout == 101 else (m, 2)
                one, half = ctypes.c_float(1), ctypes.c_float(0.5)
                operands = a.ctypes, lda, b.ctypes, ldb, half, c.ctypes, lead
                gemm(layout, 111, 111, m, n, 2, one, *operands)"""
    _, summary = run(sys.executable, "-c", script)
    assert counts(summary) == [8, 0, 0, 0]


def test_the_program_keeps_its_arguments_descriptors_and_signal_settings(run):
    script = 'cat; printf "[%s]" "$@" "$LD_PRELOAD"; grep "^Sig[BI]" /proc/self/status; ls /dev/fd'
    program = ["sh", "-c", script, "sh", "--json", "--", "a b"]
    extra = os.dup(1)
    options = {"input": "text", "pass_fds": [extra]}
    result, _ = run(*program, environment={"LD_PRELOAD": "libm.so.6"}, **options)
    alone = subprocess.check_output(program, text=True, **options)
    os.close(extra)
    assert result.stdout == alone.replace("[]", f"[{preload_library()} libm.so.6]")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGSEGV])
def test_a_fatal_signal_ends_the_command_too(run, number):
    # A background job inherits an ignored SIGINT, which the command rightly hands on.
    result, _ = run(
        *("sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert result.returncode == -number


COUNTS_SIGNALS = """if True:
    import signal, sys
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGABRT, signal.SIGRTMIN}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    signal.sigwait(wanted)
    sys.exit(42 if signal.sigtimedwait(wanted, 0.5) is None else 3)"""


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGABRT, signal.SIGRTMIN]
)
def test_signals_reach_the_program_once(number):
    command = [*MATCHECK, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == 42


def test_killing_the_command_kills_the_program(tmp_path):
    command = [*MATCHECK, "run", "--", "sh", "-c", "echo ready; read line; echo alive"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=-1, stdout=-1, env=environment) as process:
        process.stdout.readline()
        process.kill()
        process.wait()
        assert process.communicate(b"\n")[0] == b""


def test_a_summary_that_nobody_can_read_keeps_the_exit_code():
    closed, pipe = os.pipe()
    os.close(closed)
    with open("/dev/full", "w") as full:
        for stderr, code in (pipe, 0), (full, 5):
            command = [*MATCHECK, "run", "--", "sh", "-c", f"exit {code}"]
            assert subprocess.run(command, stderr=stderr).returncode == code
    os.close(pipe)


def test_the_program_may_leave_a_relative_temporary_folder(run, built):
    _, summary = run("sh", "-c", 'cd /; "$0" once', built / "multiply", environment={"TMPDIR": "."})
    assert counts(summary) == [ROUND, 0, 0, 0]


def test_ctrl_c_in_a_terminal_reaches_it_once():
    terminal, line = pty.openpty()
    command = ["setsid", "--ctty", *MATCHECK, "run", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, stdin=line, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(terminal, b"\x03")
    os.close(terminal)
    os.close(line)
    assert process.returncode == 42


def test_metrics_are_kept_fresh_while_it_runs(built, tmp_path):
    path = tmp_path / "matcheck.prom"
    line = 'matcheck_checked_total{layer="sgemm"} 2\n'
    program = ["sh", "-c", '"$0" once; cat', built / "multiply"]
    with subprocess.Popen([*MATCHECK, "run", "--metrics", path, "--", *program], stdin=-1):
        deadline = time.monotonic() + 60
        while not (path.exists() and line in path.read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a program"),
        (["--", "./absent\x1b"], "cannot start ./absent\\x1b: No such file"),
        (["--rate", "nan", "--", "touch", "ran"], "not a number from 0 to 1"),
        (["--json", "model.gguf", "--", "touch", "ran"], "model.gguf holds something else"),
        (["--metrics", "no/m", "--", "touch", "ran"], "does not exist"),
        (["--json", "x", "--metrics", "x", "--", "touch", "ran"], "both name x"),
        (["--evidence", "model.gguf", "--", "touch", "ran"], "cannot make the folder"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, arguments, message):
    model = tmp_path / "model.gguf"
    model.write_text("weights")
    command = [*MATCHECK, "run", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr
    assert (list(tmp_path.iterdir()), model.read_text()) == ([model], "weights")
