"""The functions' options, reports and errors."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import matcheck as mc


def test_a_report_says_where_and_why(product):
    a, b, c = product
    report = mc.verify(mc.mm(a, mc.prepare_mm(b, groups=64, seed=5)), c)
    assert (report.ok, bool(report), report.verdict) == (True, True, "pass")
    assert (report.groups, report.seed, report.shape, report.doubt) == (64, 5, (40, 72), None)
    assert 0 < report.detectable_error < 0.01 * report.output_rms

    right = c[3, 4]
    c.view(np.uint32)[3, 4] ^= 1 << 22
    report = pickle.loads(pickle.dumps(mc.verify(mc.mm(a, b), c, diagnose=True)))
    (finding,) = report.findings
    assert (bool(report), f"{report.verdict}") == (False, "fail")
    assert (finding.kind, finding.index, finding.got) == ("element", (3, 4), c[3, 4])
    assert finding.expected == pytest.approx(right, abs=finding.allowed)
    assert (report.diagnosis.place, report.diagnosis.cause) == ("single_element", "bit_flip")
    assert report.diagnosis.bit == 22
    assert "[3, 4]" in str(report)


def test_a_nan_never_passes(product):
    a, b, c = product
    c[1, 1] = np.nan
    assert mc.verify(mc.mm(a, b), c).verdict == "fail"
    assert mc.compare(c, c).mismatch == "non_finite"
    a[1, 0] = np.nan
    report = mc.verify(mc.mm(a, b), a @ b)
    assert (bool(report), report.verdict, report.doubt) == (
        False,
        "inconclusive",
        "non_finite_input",
    )
    with pytest.raises(AssertionError, match="inconclusive"):
        mc.assert_verified(mc.mm(a, b), a @ b)


def test_declared_arithmetic(product):
    a, b, _ = product
    bias = np.ones(72, np.float32)
    a_tf32, b_tf32 = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    operation, c = mc.addmm(bias, a, b, alpha=2, beta=0.5), 2 * (a_tf32 @ b_tf32) + bias / 2
    assert not mc.verify(operation, c)
    report = mc.verify(operation, c, arithmetic="tf32")
    assert report.ok
    assert report.arithmetic == mc.Arithmetic(input_bits=11, truncates=True)
    assert mc.verify(operation, c, arithmetic=report.arithmetic)
    with pytest.raises(AssertionError, match="tf32"):
        mc.assert_verified(operation, c)


def test_expect_survives_the_operands(product):
    a, b, c = product
    expected = mc.expect(mc.mm(a, b))
    a[:] = b[:, 0] = 0
    mc.assert_verified(expected, c)
    c[2] += 100
    assert mc.verify(expected, c).findings[0].kind == "checksum"


def test_changed_weights_are_told_apart(product):
    a, b, _ = product
    weights = mc.prepare_mm(b)
    b[5, 6] += 1
    assert mc.verify(mc.mm(a, weights), a @ b).findings[0].kind == "operand_changed"


def test_threads_share_prepared_weights(product):
    a, b, c = product
    operation = mc.mm(a, mc.prepare_mm(b))
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda sign: mc.verify(operation, sign * c).ok, [1, -1] * 100)
    assert list(verdicts) == [True, False] * 100


@pytest.mark.parametrize(
    "options, kind, words",
    [
        ({"arithmetic": "tf33"}, ValueError, "tf33"),
        ({"arithmetic": 3}, TypeError, "arithmetic"),
        ({"depth": "deep"}, ValueError, "screen, exhaustive"),
        ({"groups": 3}, ValueError, "groups"),
        ({"groups": 2.5}, TypeError, "groups"),
        ({"seed": -1}, TypeError, "seed"),
        ({"tol": 1}, TypeError, "tol"),
    ],
)
def test_bad_options(product, options, kind, words):
    a, b, c = product
    with pytest.raises(kind, match=words):
        mc.verify(mc.mm(a, b), c, **options)


def test_bad_calls(product):
    a, b, c = product
    with pytest.raises(ValueError, match="output"):
        mc.verify(mc.mm(a, b), c.T)
    with pytest.raises(ValueError, match="f64"):
        mc.verify(mc.mm(a, b.astype(float)), c)
    with pytest.raises(ValueError, match="prepare"):
        mc.verify(mc.linear(a, mc.prepare_mm(b.T)), c)
    with pytest.raises(TypeError, match="operation"):
        mc.verify(a, c)
    with pytest.raises(TypeError, match="bias"):
        mc.addmm(None, a, b)
    with pytest.raises(TypeError, match="alpha"):
        mc.addmm(c, a, b, alpha="2")
    with pytest.raises(ValueError, match="tol"):
        mc.compare(c, c, tol=float("nan"))


def test_compare_and_its_helpers(product):
    *_, c = product
    near = c * np.float32(1.001)
    assert mc.compare(near, c, tol=1e-2).ok
    assert mc.compare(near, c).smallest_tol == pytest.approx(1e-3, rel=1e-3)
    assert mc.relative_l2(near, c) == pytest.approx(1e-3, rel=1e-3)
    assert mc.compare(c, c.T).mismatch == "shape"
    assert mc.compare(c, c.astype(float)).mismatch == "dtype"
    mc.assert_close(c, c.astype(float), allow_wider_reference=True)
    with pytest.raises(AssertionError, match="fail"):
        mc.assert_close(near, c, rtol=1e-4)
    worst = mc.compare(np.int64([2**62 + 1]), np.int64([2**62])).worst_element
    assert worst == mc.ComparedElement((0,), 2**62 + 1, 2**62)
    assert mc.asum(np.float32([1, 9, -2, 9]), n=2, incx=2) == 3
    assert mc.query_precision_bound(0.25, 2, 0.1, 1, slack=0.125) == 0.625
    rounded = mc.relative_l2(c.astype(ml_dtypes.bfloat16), c)
    for narrow in ("bfloat16", torch.bfloat16, ml_dtypes.bfloat16):
        assert mc.rounding_error(c, narrow) == pytest.approx(rounded, rel=1e-4)


def test_the_torch_npu_rule(product):
    a, b, c = product
    assert mc.torch_npu_checksum(a, b, c, lambda: pytest.fail("nothing was flagged"))
    c[7, 0] = 1e4
    report = mc.torch_npu_checksum(a, b, c, lambda: np.asfortranarray(a @ b))
    assert (report.verdict, report.flagged_row, c[7, 0]) == ("fail", (7,), 1e4)
    assert mc.torch_npu_checksum(a, b, c, c.copy), "the rule clears a fault that repeats"
    for wrong in (c, c[1:], c.astype(float)):
        with pytest.raises(ValueError, match="torch_npu_checksum"):
            mc.torch_npu_checksum(a, b, c, lambda wrong=wrong: wrong)
    with pytest.raises(ZeroDivisionError):
        mc.torch_npu_checksum(a, b, c, lambda: 1 / 0)


def test_pytorch_is_optional():
    program = """
import sys
sys.modules["torch"] = None
import numpy as np, matcheck as mc, matcheck._cli.main
assert mc.verify(mc.mm(np.eye(2), np.eye(2)), np.eye(2))
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_promoted_accumulator_survives_the_round_trip():
    a, b = np.ones((4, 256), np.float32), np.ones((256, 4), np.float32)
    named = mc.verify(mc.mm(a, b), a @ b, arithmetic="tensor_core_fp8_promoted").arithmetic
    assert named == mc.Arithmetic(accumulator_bits=14, truncates=True, accumulator_run=128)
    assert mc.verify(mc.mm(a, b), a @ b, arithmetic=named).arithmetic == named


def test_a_causal_mask_passes_until_it_leaks():
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((2, 200, 64), np.float32)
    mask = np.triu(np.full((200, 200), -np.inf, np.float32), 1)
    scores = q @ k.T + mask
    assert mc.verify(mc.addmm(mask, q, k.T), scores)
    scores[17, 18] = q[17] @ k[18]
    assert [x.index for x in mc.verify(mc.addmm(mask, q, k.T), scores).findings] == [(17, 18)]
