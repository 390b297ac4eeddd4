"""grouped_mm, scaled and activated, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import matcheck as mc

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FUNCTIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


def spoilt(c, *index, by=2.0):
    wrong = c.clone()
    wrong[index] += by * c.double().square().mean().sqrt().to(c.dtype)
    return wrong


def assert_only_wrong(operation, c, *index, **options):
    report = mc.verify(operation, c, **options)
    assert report, report
    found = mc.verify(operation, spoilt(c, *index), **options)
    assert [x.index for x in found.findings] == [index], found
    return report


def experts(dtype, ends, m=40):
    a, b = torch.randn(m, 64).to(dtype), torch.randn(len(ends), 64, 96).to(dtype)
    c = torch.full((m, 96), torch.nan, dtype=dtype)
    for expert, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
        c[first:end] = a[first:end] @ b[expert]
    return a, b, c


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("prepare", [lambda b: b, mc.prepare_mm])
def test_experts_with_empty_groups_and_garbage_after_the_last(dtype, index_dtype, prepare):
    ends = [0, 1, 1, 20, 33, 33]
    a, b, c = experts(dtype, ends)
    operation = mc.grouped_mm(a, prepare(b), torch.tensor(ends, dtype=index_dtype))
    assert mc.output_shape(operation) == (40, 96)
    assert mc.verify(operation, c)
    for row in (0, 1, 19, 20, 32):
        assert_only_wrong(operation, c.nan_to_num(), row, 17)
    shifted = mc.grouped_mm(a, prepare(b), torch.tensor([0, 1, 1, 21, 33, 33]))
    assert {x.index[0] for x in mc.verify(shifted, c).findings} == {20}


def test_pytorchs_grouped_mm_passes():
    a, b, _ = experts(torch.bfloat16, [8, 8, 32])
    offsets = torch.tensor([8, 8, 32], dtype=torch.int32)
    mc.assert_verified(mc.grouped_mm(a, b, offsets), torch._grouped_mm(a, b, offsets))


def test_a_changed_expert_is_named():
    a, b, _ = experts(torch.float32, [10, 40])
    prepared = mc.prepare_mm(b)
    b[1, 5, 3] += 9
    c = torch.cat([a[:10] @ b[0], a[10:] @ b[1]])
    report = mc.verify(mc.grouped_mm(a, prepared, torch.tensor([10, 40])), c)
    assert [(x.kind, x.index) for x in report.findings] == [("operand_changed", (1, 5, 3))]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([10, 9, 40], r"offsets\[1\] is 9; expected 10 to 40"),
        ([10, 20, 41], r"offsets\[2\] is 41"),
        ([-1, 20, 40], r"offsets\[0\] is -1"),
        ([10, 40], r"offsets .* expected \[3\]"),
        ([10.0, 20.0, 40.0], "offsets .* expected i32 or i64"),
    ],
)
def test_bad_offsets_are_refused(offsets, message):
    a, b, c = experts(torch.float32, [10, 20, 40])
    with pytest.raises(ValueError, match=message):
        mc.verify(mc.grouped_mm(a, b, torch.tensor(offsets)), c)


def test_prepared_weights_fit_only_their_operation():
    a, b, c = experts(torch.float32, [40])
    with pytest.raises(ValueError, match="prepared for grouped_mm"):
        mc.verify(mc.matmul(a, mc.prepare_mm(b)), c[None])
    with pytest.raises(ValueError, match="prepared for mm"):
        mc.verify(mc.grouped_mm(a, mc.prepare_mm(b[0]), torch.tensor([40])), c)


def layer(dtype):
    return torch.randn(3, 11, 80).to(dtype), (torch.randn(130, 80) / 4).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 11, 1), (130,), (), (3, 1, 130), (3, 11, 130)])
@pytest.mark.parametrize("is_prepared", [False, True])
def test_scaled_passes_fused_or_not(dtype, shape, is_prepared):
    (x, w), bias = layer(dtype), torch.randn(130).to(dtype)
    factors = (torch.rand(shape) + 0.5) * (torch.randint(2, shape) * 2 - 1) * 37
    operation = mc.scaled(mc.linear(x, mc.prepare_linear(w) if is_prepared else w, bias), factors)
    fused = (F.linear(x.double(), w.double(), bias.double()) * factors).to(dtype)
    for c in (fused, F.linear(x, w, bias) * factors.to(dtype)):
        report = assert_only_wrong(operation, c, 1, 7, 99)
        is_screened = len(shape) < 3 or shape[2] == 1
        if is_screened and not (dtype == torch.float64 and shape == (130,)):
            assert report.recomputed_elements <= 130


def test_a_bias_that_the_router_weight_left_out_fails():
    (x, w), bias, weights = layer(torch.bfloat16), torch.randn(130).bfloat16(), torch.rand(3, 11, 1)
    weights[0, 0] = 0
    operation = mc.scaled(mc.linear(x, mc.prepare_linear(w), bias), weights)
    assert mc.verify(operation, (F.linear(x, w, bias) * weights).bfloat16()).suspect_rows == 0
    assert mc.verify(operation, (F.linear(x, w) * weights + bias).bfloat16()).verdict == "fail"


def test_scaled_experts_and_integers():
    a, b, c = experts(torch.float32, [13, 40])
    weights = torch.rand(40, 1) + 0.5
    grouped = mc.grouped_mm(a, mc.prepare_mm(b), torch.tensor([13, 40]))
    assert_only_wrong(mc.scaled(grouped, weights), c * weights, 30, 5)
    x, w = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((40, 64), (64, 96)))
    columns = torch.rand(96) + 0.5
    y = (torch._int_mm(x, w) * weights * columns).bfloat16()
    assert_only_wrong(mc.scaled(mc.scaled(mc.mm(x, w), weights), columns), y, 30, 5)


@pytest.mark.parametrize("odd", [0.0, 1e-20, torch.inf, torch.nan])
@pytest.mark.parametrize("shape", [(3, 11, 1), (130,)])
def test_odd_factors_hide_nothing(odd, shape):
    x, w = layer(torch.float32)
    factors = torch.ones(shape)
    factors.view(-1)[2] = odd
    operation, c = mc.scaled(mc.linear(x, w), factors), F.linear(x, w) * factors
    report = mc.verify(operation, c)
    assert report.doubt == (None if odd < 1 else "non_finite_input") and not report.findings
    c[1, 7, 99] += 1
    assert [x.index for x in mc.verify(operation, c).findings] == [(1, 7, 99)]
    if odd < 1:
        c[0, 2, 2] = torch.nan
        assert (0, 2, 2) in [x.index for x in mc.verify(operation, c).findings]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_activated_passes_fused_or_not(dtype, name):
    (x, w), bias, function = layer(dtype), torch.randn(130).to(dtype), FUNCTIONS[name]
    operation = mc.activated(mc.linear(x, mc.prepare_linear(w), bias), name)
    fused = function(F.linear(x.double(), w.double(), bias.double())).to(dtype)
    for c in (fused, function(F.linear(x, w, bias))):
        report = assert_only_wrong(operation, c, 1, 7, 99)
        wrong = c.double()
        wrong[2, 3] += report.detectable_error * 1.5
        assert mc.verify(operation, wrong.to(dtype), max_findings=999).finding_count == 130
    for other in FUNCTIONS.keys() - {name}:
        is_near = {name, other} == {"gelu", "gelu_tanh"} and dtype == torch.bfloat16
        assert is_near or not mc.verify(operation, FUNCTIONS[other](F.linear(x, w, bias)))


def test_an_approximate_gelu_fails():
    x, w = torch.tensor([[-3.0059]]).bfloat16(), torch.ones(1, 1).bfloat16()
    report = mc.verify(mc.activated(mc.mm(x, w), "gelu"), torch.zeros(1, 1).bfloat16())
    assert report.findings[0].expected == pytest.approx(-0.004, abs=1e-4)


def test_a_gated_activation_and_a_share_of_its_rows():
    (x, w), gate = layer(torch.bfloat16), torch.randn(3, 11, 130).bfloat16()
    operation = mc.scaled(mc.activated(mc.linear(x, w), "silu"), gate)
    c = F.silu(F.linear(x, w)) * gate
    assert_only_wrong(operation, c, 1, 7, 99)
    report = mc.verify(operation, c, row_share=1 / 3)
    assert report and report.recomputed_elements == 11 * 130 and report.checked_share == 1 / 3
    assert mc.verify(operation, c, max_recomputed_elements=300).verdict == "inconclusive"


def test_a_product_may_overflow_only_if_it_is_stored():
    x, w = torch.full((8, 64), 60.0).half(), torch.full((90, 64), 60.0).half()
    operation = mc.scaled(mc.linear(x, w), torch.tensor(1e-3))
    assert mc.verify(operation, torch.full((8, 90), 230.4).half())
    assert mc.verify(operation, F.linear(x, w) * 1e-3).doubt == "possible_overflow"


def test_bad_epilogues_are_refused():
    x, w = layer(torch.float32)
    product, c = mc.linear(x, w), F.linear(x, w)
    with pytest.raises(ValueError, match=r"factors .* broadcasts"):
        mc.output_shape(mc.scaled(product, torch.ones(11)))
    with pytest.raises(ValueError, match=r"factors .* expected a float"):
        mc.check_args(mc.scaled(product, torch.ones(130, dtype=torch.int32)), c)
    with pytest.raises(ValueError, match="overlaps factors"):
        mc.verify(mc.scaled(product, c), c)
    with pytest.raises(ValueError, match="'tanh'"):
        mc.activated(product, "tanh")
    with pytest.raises(ValueError, match="scaled or activated linear"):
        mc.expect(mc.activated(product, "relu"))
    weights = mc.prepare_linear(w)
    weights.detach()
    with pytest.raises(ValueError, match="detached"):
        mc.verify(mc.activated(mc.linear(x, weights), "relu"), c)
    for _ in range(5):
        product = mc.activated(product, "relu")
    with pytest.raises(ValueError, match="5 times"):
        mc.verify(product, c)


@pytest.mark.parametrize("groups", [1, 2, 24])
def test_a_convolution_with_scales_and_an_activation(groups):
    x, w = torch.randn(2, 24, 9, 11), torch.randn(48, 24 // groups, 3, 3)
    factors = torch.rand(48, 1, 1) + 0.5
    weights = mc.prepare_convolution(w, groups=groups)
    operation = mc.scaled(mc.convolution(x, weights, padding=1, groups=groups), factors)
    y = F.conv2d(x, w, padding=1, groups=groups) * factors
    assert assert_only_wrong(operation, y, 1, 40, 3, 4).suspect_rows == 0
    assert_only_wrong(mc.activated(operation, "relu"), y.relu(), 1, 40, 3, 4)
