"""The stock programs of llama.cpp under `matcheck run`. `cmake/dev.sh llama` runs this."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[2] / "build"
LLAMA = BUILD / "packages" / "llama"
FAULTY = BUILD / "release" / "tests" / "integrations" / "libmatcheck_faulty_kernels.so"
WHOLE_LOG = FAULTY.with_name("libmatcheck_whole_log.so")
NODES = 241
PROMPT = "The lighthouse keeper counted the steps, and then"


def command(program, *arguments, model="Q4_0"):
    path = LLAMA / "models" / f"{model}.gguf"
    return [LLAMA / "bin" / program, "-m", path, "-c", "512", "-t", "1", "--temp", "0", *arguments]


def completion(*arguments, model="Q4_0"):
    return command("llama-completion", "-no-cnv", "-n", "8", "-p", PROMPT, *arguments, model=model)


def watched(program, folder, *flags):
    run = [sys.executable, "-m", "matcheck", "run", "--json", folder / "summary.json"]
    return [*run, *flags, "--", *program]


def finish(program, **environment):
    environment = {**os.environ, "LD_PRELOAD": str(WHOLE_LOG), **environment}
    return subprocess.run(program, env=environment, input="", capture_output=True, text=True)


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def assert_clean(summary, least):
    assert summary["checked"] >= least
    assert [summary[name] for name in ("failed", "inconclusive", "errors")] == [0, 0, 0]
    assert summary["coverage"] >= 0.99


@pytest.mark.parametrize(
    ("model", "arguments"), [("Q4_0", []), ("Q4_K_M", ["--no-mmap"]), ("F16", ["-fa", "off"])]
)
def test_completion_writes_the_same_text(tmp_path, model, arguments):
    program = completion(*arguments, model=model)
    result = finish(watched(program, tmp_path))
    assert result.returncode == 0, result.stderr
    assert_clean(read_summary(tmp_path), 8 * NODES)
    assert result.stdout == finish(program).stdout


def test_cli(tmp_path):
    result = finish(watched(command("llama-cli", "-st", "-n", "8", "-p", PROMPT), tmp_path))
    assert result.returncode == 0, result.stderr
    assert_clean(read_summary(tmp_path), 4 * NODES)


def test_a_programs_own_callback_still_sees_each_node(tmp_path):
    program = command("llama-eval-callback", "-p", "a")
    result = finish(watched(program, tmp_path))
    assert_clean(read_summary(tmp_path), NODES)
    assert result.stdout.count("sum =") == finish(program).stdout.count("sum =") > NODES


@pytest.mark.parametrize("kernel", ["gemv", "gemm", "attention"])
def test_one_fault_fails_the_run_and_replays(tmp_path, kernel):
    program = watched(completion(), tmp_path, "--evidence", tmp_path / "dumps")
    result = finish(program, LD_PRELOAD=str(FAULTY), FAULT=kernel, FAULT_CALL="40")
    assert (result.returncode, read_summary(tmp_path)["failed"]) == (1, 1)
    (evidence,) = (tmp_path / "dumps").iterdir()
    assert finish([sys.executable, "-m", "matcheck", "replay", evidence]).returncode == 1


def test_the_share_of_attention_can_be_set(tmp_path):
    finish(watched(completion(), tmp_path), MATCHECK_ATTENTION_SHARE="1")
    assert {layer["checked_share"] for layer in read_summary(tmp_path)["layers"]} == {1}


def test_server_with_two_models_of_one_shape(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The draft has the same names, types and shapes, and other weights.
    draft = tmp_path / "draft.gguf"
    weights = bytearray((LLAMA / "models" / "Q8_0.gguf").read_bytes())
    for place in range(20_000_000, len(weights), 1009):
        weights[place] ^= 1
    draft.write_bytes(weights)
    arguments = ["--host", "127.0.0.1", "--port", str(port), "-md", draft]
    program = command("llama-server", *arguments, "--spec-type", "draft-simple", model="Q8_0")

    def complete():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", "/completion", json.dumps({"prompt": PROMPT, "n_predict": 12}))
        return json.load(connection.getresponse())

    with subprocess.Popen(watched(program, tmp_path)) as server:
        try:
            answer = {}
            deadline = time.monotonic() + 120
            while "content" not in answer:
                assert server.poll() is None and time.monotonic() < deadline
                with contextlib.suppress(ConnectionError):
                    answer = complete()
                time.sleep(0.2)
            assert answer["timings"]["draft_n"] > 0
        finally:
            server.send_signal(signal.SIGTERM)
    draft.unlink()
    assert server.returncode == 0
    assert_clean(read_summary(tmp_path), 12 * NODES)
