import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import matcheck.torch
from matcheck._cli.main import main

# Written in the first version of the format. Every release must replay them as they are.
VERSION_1 = Path(__file__).parents[1] / "evidence"
FLIPPED_BIT = VERSION_1 / "flipped_bit-1.safetensors"


@pytest.fixture
def replay(capsys):
    def replay(*arguments):
        code = main(["replay", *map(str, arguments)])
        return code, *capsys.readouterr()

    return replay


@pytest.fixture
def altered(tmp_path):
    def altered(tensors=None, **metadata):
        path = tmp_path / "altered.safetensors"
        with safetensors.safe_open(FLIPPED_BIT, "np") as file:
            metadata = file.metadata() | metadata
        all_tensors = safetensors.numpy.load_file(FLIPPED_BIT) | (tensors or {})
        safetensors.numpy.save_file(all_tensors, path, metadata)
        return path

    return altered


def test_version_1_gives_its_verdict_and_diagnosis(replay, tmp_path):
    code, out, _ = replay(FLIPPED_BIT, "--json", "--plot", tmp_path / "errors.png")
    report = json.loads(out)
    assert (code, report["layer"], report["operation"]) == (1, "flipped_bit", "linear")
    assert [finding["index"] for finding in report["findings"]] == [[2, 17]]
    assert (report["diagnosis"]["cause"], report["diagnosis"]["bit"]) == ("bit_flip", 21)
    assert (tmp_path / "errors.png").exists()

    with safetensors.safe_open(FLIPPED_BIT, "np") as file:
        recorded = json.loads(file.metadata()["report"])
    assert recorded["text"] == report["recorded"]
    assert recorded.keys() <= report.keys()

    code, out, _ = replay(VERSION_1 / "changed_weights-1.safetensors")
    assert code == 1
    assert out.startswith("fail: linear [4, 24]: 1 finding\n  weights changed")
    assert "at [5, 6]" in out


def test_the_tensors_are_ordinary_and_decide_the_verdict(replay, altered):
    x = safetensors.numpy.load_file(FLIPPED_BIT)
    code, out, _ = replay(altered({"output": x["a"] @ x["b"].T + x["bias"]}))
    assert code == 0
    assert out.startswith("pass") and "recorded as: fail" in out
    assert replay(altered({"a": np.full_like(x["a"], np.nan)}))[0] == 3


def test_what_the_screen_misses_is_recomputed(replay, altered):
    x = safetensors.numpy.load_file(FLIPPED_BIT)
    with safetensors.safe_open(FLIPPED_BIT, "np") as file:
        call = file.metadata()["call"].replace('"random"', '"row_sum"')
    reversed_columns = (x["a"] @ x["b"].T + x["bias"])[:, ::-1].copy()
    assert replay(altered({"output": reversed_columns}, call=call))[0] == 1


def test_text_from_the_file_cannot_drive_the_terminal(replay, altered):
    _, out, _ = replay(altered(layer="a\x1b[2J\nb", report='{"text": "\\u001b[2J"}'))
    assert "\x1b" not in out
    assert "layer: a\\x1b[2J\\nb\n" in out


def test_cut_and_foreign_files_are_named(replay, altered, tmp_path):
    def refuses(path, cause):
        code, out, err = replay(path)
        return (code, out) == (2, "") and f"cannot replay {path}: " in err and cause in err

    whole = FLIPPED_BIT.read_bytes()
    for content, cause in [
        (b"", "cut short"),
        (whole[:200], "cut short"),
        (whole[:-1], "cut short"),
        (b"a line of text, and no more\n", "no safetensors file"),
        (safetensors.numpy.save({"a": np.ones(3)}), "no evidence"),
    ]:
        (tmp_path / "file").write_bytes(content)
        assert refuses(tmp_path / "file", cause)
    assert refuses(tmp_path / "absent", "No such file")
    assert refuses(tmp_path, "no regular file")
    assert refuses(altered(matcheck_evidence="2"), "expected a later matcheck")
    assert refuses(altered(call="[" * 100_000), "damaged")
    assert refuses(altered({"b": np.ones((24, 31), np.float32)}), "description of b")
    assert refuses(altered({"b": np.ones((24, 32), np.int32)}), "tensor b")


def test_a_bad_evidence_directory_is_refused():
    model = torch.nn.Linear(4, 4)
    with pytest.raises(ValueError, match="evidence_directory cannot be used"):
        matcheck.torch.watch(model, evidence_directory=FLIPPED_BIT / "below")
    with pytest.raises(TypeError, match="evidence_directory is 3; expected a path"):
        matcheck.torch.watch(model, evidence_directory=3)
