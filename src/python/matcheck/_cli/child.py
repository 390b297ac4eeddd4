"""Runs a program so that neither it nor our own parent notices us in between."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

# Those that are sent to a process on purpose. Any other that ends us also kills the program.
_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGABRT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGVTALRM,
    signal.SIGPROF,
    *range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1),
}
_PR_SET_PDEATHSIG = 1
_SENT_BY_KERNEL = 0x80
_TICK_SECONDS = 1


def inherited_environment() -> dict[bytes, bytes]:
    """Python adds to its own, such as LC_CTYPE in the C locale."""
    entries = (e.partition(b"=") for e in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _reached_child_too(received: signal.struct_siginfo) -> bool:
    """A terminal sends its keys to the whole group, and a second Ctrl-C ends many programs."""
    is_key = received.si_signo in (signal.SIGINT, signal.SIGQUIT)
    return is_key and received.si_code == _SENT_BY_KERNEL


def run(program: list[str], environment: dict[bytes, bytes], tick: Callable[[], None]) -> int:
    """Returns the exit code, or minus the signal that ended it. Calls `tick` every second."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    # An ignored SIGCHLD would discard the exit code.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        # SIGKILL cannot be passed on, and whoever sends it to us means the program.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        process = subprocess.Popen(
            program, env=environment, close_fds=False, preexec_fn=prepare_child
        )
    except OSError as error:
        raise ValueError(f"cannot start {program[0]}: {error.strerror}") from None
    pid = process.pid
    # Threads of NumPy's BLAS block nothing, and take the signals that come between two waits.
    for number in _FORWARDED:
        signal.signal(number, lambda received, _: os.kill(pid, received))
    # The child stays a zombie until the handlers are gone, so that its id is not reused.
    while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        received = signal.sigtimedwait(awaited, _TICK_SECONDS)
        if received is None:
            tick()
        elif received.si_signo in _FORWARDED and not _reached_child_too(received):
            os.kill(pid, received.si_signo)
    for number in {*_FORWARDED, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_IGN)
    return process.wait()


def pass_on(status: int) -> int:
    """Dies of the signal that ended the program, if one did."""
    if status >= 0:
        return status
    # Our core dump would replace the program's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # SIGKILL and the C library's own signals have no action to set.
    with contextlib.suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os.kill(os.getpid(), -status)
    return 128 - status
