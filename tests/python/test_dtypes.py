"""Mixed dtypes and quantised operands."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from test_operations import assert_only_wrong

import matcheck as mc

MIXED = [torch.float32, torch.float16, torch.bfloat16]
FNUZ = [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize("dtypes", list(itertools.product(MIXED, repeat=4)), ids=str)
def test_any_mix_of_three_floats(dtypes):
    a, b, bias = (
        torch.randn(shape).to(dtype)
        for shape, dtype in zip([(20, 70), (70, 90), (90,)], dtypes, strict=False)
    )
    product = a.float() @ b.float()
    out = dtypes[3]
    for weights in (b, mc.prepare_mm(b)):
        for c in ((product + bias).to(out), product.to(out) + bias.to(out)):
            assert_only_wrong(mc.addmm(bias, a, weights), c, 7, 33)
            assert mc.verify(mc.addmm(bias, a, weights), c, depth="exhaustive")
            assert mc.verify(mc.expect(mc.addmm(bias, a, weights)), c)


def test_narrowing_the_wider_factor_must_be_declared():
    a, b = torch.randn(20, 70), torch.randn(70, 90).bfloat16()
    c = a.bfloat16().float() @ b.float()
    assert not mc.verify(mc.mm(a, b), c)
    assert mc.verify(mc.mm(a, b), c, arithmetic="bf16")


@pytest.mark.parametrize("dtype", FNUZ)
def test_every_fnuz_code_is_read_as_pytorch_reads_it(dtype):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    for code in codes.reshape(256, 1):
        assert np.array_equal(mc.asum(code), code.float().abs().item(), equal_nan=True)
    finite = codes[torch.arange(256) != 128]
    assert mc.compare(finite, finite.float(), tol=0, allow_wider_reference=True)
    assert not mc.compare(codes, codes)


@pytest.mark.parametrize("dtype", FNUZ)
def test_fnuz_products(dtype):
    a, b = torch.randn(20, 64).to(dtype), torch.randn(64, 90).to(torch.float8_e4m3fnuz)
    c = a.float() @ b.float()
    assert_only_wrong(mc.mm(a, mc.prepare_mm(b)), c.bfloat16(), 7, 33)
    assert mc.verify(mc.mm(a, b), c.to(dtype), depth="exhaustive")
    assert mc.verify(mc.mm(mc.quantized(a, 0.5), b), c / 2)
    a.view(torch.uint8)[3, 3] = 128
    assert mc.verify(mc.mm(a, b), c).doubt == "non_finite_input"


@pytest.mark.parametrize(("of_a", "of_b"), [((), ()), ((32, 1), (1, 48))])
def test_scaled_mm_is_one_line(of_a, of_b):
    a, b = (
        torch.randn(32, 256).to(torch.float8_e4m3fn),
        torch.randn(48, 256).to(torch.float8_e4m3fn).T,
    )
    sa, sb = torch.rand(of_a) + 0.5, torch.rand(of_b) + 0.5
    c = torch._scaled_mm(a, b, sa, sb, out_dtype=torch.bfloat16)
    assert_only_wrong(mc.mm(mc.quantized(a, sa), mc.quantized(b, sb)), c, 7, 33)
    assert not mc.verify(mc.mm(mc.quantized(a, sa), b), c * 3)


def test_block_scales_with_an_incomplete_block():
    a, b = (
        torch.randn(20, 200).to(torch.float8_e4m3fn),
        torch.randn(200, 150).to(torch.float8_e4m3fn),
    )
    sa, sb = torch.rand(20, 2) + 0.5, torch.rand(2, 2) + 0.5
    wide_b = sb.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :150]
    c = (a.float() * sa.repeat_interleave(128, 1)[:, :200]) @ (b.float() * wide_b)
    weights = mc.prepare_mm(mc.quantized(b, sb, block=(128, 128)))
    assert_only_wrong(mc.mm(mc.quantized(a, sa, block=(1, 128)), weights), c, 7, 133)
    assert not mc.verify(mc.mm(mc.quantized(a, sa), weights), c)


def test_packed_codes_in_every_form():
    codes, scales, x = torch.randint(16, (40, 64)), torch.rand(40, 2) + 0.5, torch.randn(9, 64)
    y = x @ ((codes - 8) * scales.repeat_interleave(32, 1)).T
    low, high = codes[:, ::2].byte(), codes[:, 1::2].byte()
    forms = [
        mc.quantized(low | high << 4, scales, 8, packed="uint4"),
        mc.quantized(low << 4 | high, scales, 8, packed="uint4", high_first=True),
        mc.quantized((low | high << 4).view(torch.int32), scales, 8, packed="uint4"),
        mc.quantized((low | high << 4) ^ 0x88, scales, packed="int4"),
        mc.quantized((codes - 8).numpy().astype(ml_dtypes.int4), scales),
    ]
    for w in forms:
        assert_only_wrong(mc.linear(x, w), y, 7, 33)
        assert_only_wrong(mc.linear(x, mc.prepare_linear(w)), y, 7, 33)
    turned = mc.quantized((low | high << 4).T, scales.T, 8, packed="uint4")
    assert_only_wrong(mc.mm(x, turned), y, 7, 33)
    assert not mc.verify(mc.linear(x, mc.quantized(low << 4 | high, scales, 8, packed="uint4")), y)


def test_mxfp4():
    codes, exponents = torch.randint(16, (40, 64)), torch.randint(125, 130, (40, 2)).byte()
    x = torch.randn(9, 64)
    y = x @ (E2M1[codes] * (2.0 ** (exponents.int() - 127)).repeat_interleave(32, 1)).T
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    typed = packed.view(torch.float4_e2m1fn_x2), exponents.view(torch.float8_e8m0fnu)
    for w in (mc.mxfp4(packed, exponents), mc.mxfp4(*typed), mc.quantized(*typed)):
        assert_only_wrong(mc.linear(x, w), y, 7, 33)


def test_plain_codes_beside_quantised_ones_and_a_quantised_output():
    x, w = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((20, 64), (90, 64)))
    scales = torch.rand(90, 1) / 100
    y = x.float() @ (w * scales).T
    operation = mc.linear(x, mc.prepare_linear(mc.quantized(w, scales)))
    assert_only_wrong(operation, y, 7, 33)
    step = y.abs().max().item() / 120
    codes = (y / step).round().to(torch.int8)
    mc.check_args(operation, mc.quantized(codes, step))
    mc.assert_verified(operation, mc.quantized(codes, step))
    codes[7, 33] += 2
    with pytest.raises(AssertionError, match=r"\[7, 33\]"):
        mc.assert_verified(operation, mc.quantized(codes, step))


def test_bad_quantised_operands_are_refused():
    x, codes = torch.randn(9, 64), torch.zeros(40, 64, dtype=torch.int8)
    with pytest.raises(ValueError, match="scales"):
        mc.output_shape(mc.linear(x, mc.quantized(codes, torch.ones(40, 3))))
    with pytest.raises(ValueError, match="contiguous axis"):
        mc.output_shape(mc.linear(x, mc.quantized(codes[:, ::2], packed="int4")))
    with pytest.raises(ValueError, match="packed is 'int3'"):
        mc.quantized(codes, packed="int3")
    with pytest.raises(TypeError, match="scales"):
        mc.quantized(codes, [1.0])
    with pytest.raises(TypeError, match="Quantized"):
        mc.compare(mc.quantized(codes), codes)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("prepare", [lambda b: b, mc.prepare_mm])
def test_complex_products_in_any_layout(dtype, prepare):
    a, b, bias = (torch.randn(shape, dtype=dtype) for shape in ((20, 70), (70, 90), (90,)))
    for turn in (lambda x: x, lambda x: x.T.contiguous().T):
        operation = mc.addmm(bias, turn(a), prepare(turn(b)), alpha=2, beta=-1)
        c = turn(torch.addmm(bias, a, b, alpha=2, beta=-1))
        assert mc.verify(operation, c).suspect_rows == 0
        mc.assert_verified(operation, c)
        for error in (0.5, 0.5j):
            wrong = c.clone()
            wrong[7, 33] += error
            report = mc.verify(operation, wrong, diagnose=True)
            assert [x.index for x in report.findings] == [(7, 33)]


def test_complex_batches_vectors_and_changed_weights():
    shapes = [((3, 1, 5, 9), (2, 9, 4)), ((9,), (9, 4)), ((2, 5, 9), (9,)), ((9,), (9,))]
    for of_a, of_b in [*shapes, ((5, 0), (0, 4))]:
        a, b = torch.randn(of_a, dtype=torch.complex64), torch.randn(of_b, dtype=torch.complex64)
        c = a @ b
        assert mc.verify(mc.matmul(a, b), c)
        c.view(-1)[-1] += 1j
        last = tuple(extent - 1 for extent in c.shape)
        assert [x.index for x in mc.verify(mc.matmul(a, b), c).findings] == [last]
    x, w = torch.randn(6, 40, dtype=torch.complex64), torch.randn(50, 40, dtype=torch.complex64)
    prepared = mc.prepare_linear(w)
    w[2, 17] += 5
    findings = mc.verify(mc.linear(x, prepared), x @ w.T).findings
    assert {(x.kind, x.index) for x in findings} == {("operand_changed", (2, 17))}


def test_a_transposition_that_does_not_conjugate_fails():
    a, b = (torch.randn(shape, dtype=torch.complex64) for shape in ((70, 20), (70, 90)))
    assert mc.verify(mc.mm(a.H, b), a.H @ b)
    assert mc.verify(mc.mm(a.H, b), a.T @ b).verdict == "fail"


@pytest.mark.parametrize("prepare", [lambda b: b, mc.prepare_mm])
def test_integer_zero_points_have_an_exact_output(prepare):
    a, b = torch.randint(256, (20, 4096)).byte(), torch.randint(-128, 128, (4096, 90)).char()
    zeros, bias = torch.randint(-9, 9, (1, 90)).int(), torch.randint(999, (90,)).int()
    c = ((a.double() - 131) @ (b - zeros).double() + bias).int()
    operation = mc.addmm(bias, mc.quantized(a, 1, 131), prepare(mc.quantized(b, 1, zeros)))
    report = mc.verify(operation, c)
    assert report and report.detectable_error == 1 and report.recomputed_elements == 0
    mc.assert_verified(operation, c)
    c[7, 33] += 1
    assert [x.index for x in mc.verify(operation, c, diagnose=True).findings] == [(7, 33)]
    assert mc.verify(mc.mm(mc.quantized(a, 1, 131), b), ((a.double() - 131) @ b.double()).int())
    with pytest.raises(ValueError, match="no scales"):
        mc.verify(mc.mm(mc.quantized(a, 0.5, 131), b), c)
    with pytest.raises(ValueError, match="bias has dtype i32"):
        mc.verify(operation, c.float())
