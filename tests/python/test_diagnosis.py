"""Mistakes made with PyTorch, and the names that they get."""

import json

import pytest
import safetensors.torch
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import matcheck as mc
from matcheck._cli.main import main


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(7)


def diagnosis_of(operation, output):
    report = mc.verify(operation, output, depth="exhaustive", diagnose=True)
    assert report.verdict is mc.Verdict.FAIL
    if report.diagnosis.cause is not None:
        assert f"\ncause: {report.diagnosis.explanation}\n" in report.text
    return report.diagnosis


def without_low_bits(x, count, nearest=False):
    bits = x.view(torch.int32) + (1 << (count - 1) if nearest else 0)
    return (bits & -(1 << count)).view(torch.float32)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("k", [64, 1024, 65536])
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_tf32(draw, k, nearest):
    a, b = draw(16, k), draw(k, 24)
    c = without_low_bits(a, 13, nearest) @ without_low_bits(b, 13, nearest)
    diagnosis = diagnosis_of(mc.mm(a, b), c)
    assert (diagnosis.cause, diagnosis.preset) == ("arithmetic", "tf32")
    assert ("to nearest" if nearest else "toward zero") in diagnosis.explanation
    assert mc.verify(mc.mm(a, b), c, depth="exhaustive", arithmetic=diagnosis.preset)
    assert mc.verify(mc.mm(a, b), a @ b, depth="exhaustive")


@pytest.mark.parametrize("step", [1, 16, 64])
def test_an_f16_accumulator(step):
    a, b = torch.randn(16, 512).half(), torch.randn(512, 24).half()
    c = torch.zeros(16, 24).half()
    for k in range(0, 512, step):
        c = (c + a[:, k : k + step].float() @ b[k : k + step].float()).half()
    assert diagnosis_of(mc.mm(a, b), c).preset == "fp16_accumulate"


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_a_sum_of_rounded_parts(ranks):
    a, b = torch.randn(16, 1000).bfloat16(), torch.randn(1000, 24).bfloat16()
    c = sum(x @ y for x, y in zip(a.chunk(ranks, 1), b.chunk(ranks), strict=True))
    diagnosis = diagnosis_of(mc.mm(a, b), c)
    assert diagnosis.preset == "reduced_split_k"
    assert f"a sum of {ranks} parts" in diagnosis.explanation


def test_mistakes_in_the_layout_and_the_output():
    a, b, bias = (torch.randn(*shape).bfloat16() for shape in [(32, 16), (16, 48), (32, 48)])
    exact = bias.float() + a.float() @ b.float()
    outputs = {
        "truncated_output": without_low_bits(exact, 16),
        "permuted_rows": exact[torch.randperm(32)],
        "permuted_columns": exact[:, torch.randperm(48)],
        "wrong_stride": bias.float() + a.as_strided((32, 16), (8, 1)).float() @ b.float(),
        "misread_bias": bias[0].float() + a.float() @ b.float(),
        None: exact + 0.05 * torch.randn(32, 48),
    }
    for cause, c in outputs.items():
        assert diagnosis_of(mc.addmm(bias, a, b), c.bfloat16()).cause == cause


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention(dtype):
    query = torch.randn(2, 4, 24, 32).to(dtype)
    key, value = torch.randn(2, 2, 2, 40, 32).to(dtype)
    operation = mc.attention(query, key, value, is_causal=True, causal_align="bottom_right")

    def done(diagonal=16, scale=None, heads=(0, 0, 1, 1)):
        mask = torch.ones(24, 40, dtype=torch.bool).tril(diagonal)
        return attend(query, key[:, heads], value[:, heads], mask, scale=scale)

    mc.assert_verified(operation, done())
    assert diagnosis_of(operation, done(diagonal=0)).cause == "misaligned_mask"
    assert diagnosis_of(operation, done(diagonal=17)).cause == "shifted_mask"
    assert diagnosis_of(operation, done(heads=(0, 1, 0, 1))).cause == "wrong_head_grouping"
    unscaled = diagnosis_of(operation, done(scale=1.0))
    assert (unscaled.cause, unscaled.scale) == ("wrong_scale", pytest.approx(1, rel=0.02))
    with pytest.raises(AssertionError, match="a wrong scale"):
        mc.assert_verified(operation, done(scale=1.0))


def test_the_command_gives_the_cause_as_json(tmp_path, capsys):
    a, b = torch.rand(16, 4096), torch.rand(4096, 16)
    c = without_low_bits(a, 13, True) @ without_low_bits(b, 13, True)
    safetensors.torch.save_file({"a": a, "b": b, "c": c}, path := tmp_path / "x.safetensors")
    assert main(["verify", "--json", "--depth", "exhaustive", *(f"{path}:{x}" for x in "abc")]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["findings"][0]["kind"] == "rounded_inputs"
    assert "11 significant bits" in report["diagnosis"]["explanation"]


@pytest.mark.parametrize("mistake", ["offset", "clamp", "cut inputs", "last term"])
def test_mistakes_on_positive_data_are_no_scale(mistake):
    for _ in range(20):
        a, b = torch.rand(2, 768).half(), torch.rand(768, 96).half()
        x, y = a.float(), b.float()
        c = {
            "offset": x @ y + 0.5,
            "clamp": (x @ y).clamp(max=2),
            "cut inputs": without_low_bits(x, 16) @ without_low_bits(y, 16),
            "last term": x[:, :-1] @ y[:-1],
        }[mistake]
        report = mc.verify(mc.mm(a, b), c.half(), depth="exhaustive", diagnose=True)
        assert report or report.diagnosis.cause != "uniform_scale"
    assert diagnosis_of(mc.mm(a, b), (1.25 * x @ y).half()).cause == "uniform_scale"


@pytest.mark.parametrize(("tile", "has_bias"), [(256, False), (16, True), (128, True)])
def test_an_accumulator_of_long_tiles_or_that_starts_from_the_bias(tile, has_bias):
    a, b, bias = torch.randn(16, 2048), torch.randn(2048, 24), torch.randn(24)
    c = (bias * has_bias).half()
    for x, y in zip(a.split(tile, 1), b.split(tile), strict=True):
        c = (c + x @ y).half()
    operation = mc.addmm(bias, a, b) if has_bias else mc.mm(a, b)
    assert diagnosis_of(operation, c.float()).preset == "fp16_accumulate"


@pytest.mark.parametrize(("parts", "tile", "is_dealt"), [(2, 32, 1), (8, 64, 1), (3, 64, 0)])
def test_split_k_by_tiles(parts, tile, is_dealt):
    a, b = torch.randn(16, 1000).bfloat16(), torch.randn(1000, 24).bfloat16()
    tiles = torch.arange(1000) // tile
    owner = tiles % parts if is_dealt else tiles // -(-1000 // (parts * tile))
    c = sum(a[:, owner == part] @ b[owner == part] for part in range(parts))
    assert f"a sum of {parts} parts" in diagnosis_of(mc.mm(a, b), c).explanation


def test_small_weights_cast_to_fp8():
    a, b = torch.randn(16, 256).bfloat16(), (0.02 * torch.randn(256, 24)).bfloat16()
    x, y = (factor.to(torch.float8_e4m3fn).bfloat16() for factor in (a, b))
    assert "inputs cast to" in diagnosis_of(mc.mm(a, b), x @ y).explanation


def test_regular_permutations_of_one_long_bf16_row():
    a, b = torch.randn(1, 64).bfloat16(), torch.randn(64, 4096).bfloat16()
    j = torch.arange(4096)
    interleaved = [j.view(-1, group // 2, 2).mT.flatten() for group in (8, 4096)]
    for order in [j ^ 1, j ^ 32, j.flip(0), j.roll(1), *interleaved, interleaved[0].argsort()]:
        assert diagnosis_of(mc.mm(a, b), (a @ b)[:, order]).cause == "permuted_columns"
    assert diagnosis_of(mc.mm(a, b), (a @ b)[:, j // 2]).cause is None


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        (-1, 0, "begin 1 key too early"),
        (0, 2, "end 2 keys too late"),
        (0, -1, "end 1 key too early"),
    ],
)
def test_one_end_of_a_window_in_attn_mask(first, last, words):
    query, (key, value) = torch.randn(1, 2, 24, 32), torch.randn(2, 1, 2, 40, 32)

    def window(first, last):
        return torch.ones(24, 40, dtype=torch.bool).tril(16 + last).triu(8 + first)

    output = attend(query, key, value, window(first, last))
    assert words in diagnosis_of(mc.attention(query, key, value, window(0, 0)), output).explanation


def test_slight_noise_beside_a_bias_is_no_truncated_output():
    a, b, bias = torch.randn(32, 256).bfloat16(), torch.randn(256, 128).bfloat16(), torch.randn(128)
    operation = mc.addmm(bias.bfloat16(), a, b)
    exact = a.double() @ b.double() + bias.bfloat16().double()
    outputs = ((exact * (1 + 1e-3 * torch.randn_like(exact))).bfloat16() for _ in range(100))
    reports = (mc.verify(operation, x, depth="exhaustive", diagnose=True) for x in outputs)
    causes = [report.diagnosis.cause for report in reports if not report]
    assert len(causes) > 50 and set(causes) == {None}
