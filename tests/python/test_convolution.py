import random
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import matcheck as mc
from matcheck.torch import convolution_arithmetic, watch

SCRIPT = Path(__file__).parents[2] / "bench" / "operations" / "convolution_cases.py"
cases = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
Case, make_case = cases.Case, cases.make_case
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def reports(case, output, **options):
    """Unprepared, prepared and exhaustive."""
    return [
        mc.verify(case.operation(), output, **options),
        mc.verify(case.operation(case.prepare()), output, **options),
        mc.verify(case.operation(), output, depth="exhaustive", **options),
    ]


def assert_passes(case, output, **options):
    for report in reports(case, output, **options):
        assert report, (report, case.x.shape, case.weight.shape, case.options)


def assert_fails_at(case, output, indices, **options):
    for report in reports(case, output, **options):
        assert {x.index for x in report.findings} == set(indices), (report, case.options)


def assert_finds_planted_error(case, output, rng, size=1.0, **options):
    index = tuple(rng.randrange(extent) for extent in output.shape)
    wrong = output.clone()
    wrong[index] += size * output.abs().max()
    assert_fails_at(case, wrong, [index], **options)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("data", cases.DATA)
def test_pytorch_passes(dtype, data):
    rng = random.Random(f"{dtype} {data}")
    for _ in range(3):
        case = cases.random_case(rng, dtype, data, 60)
        assert_passes(case, case.run(), arithmetic=convolution_arithmetic(case.operation()))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_wrong_element_is_named(dtype):
    rng = random.Random(str(dtype))
    for _ in range(15):
        case = cases.random_case(rng, dtype, "normal", 60)
        output = case.run()
        assert mc.output_shape(case.operation()) == output.shape
        arithmetic = convolution_arithmetic(case.operation())
        assert_finds_planted_error(case, output, rng, arithmetic=arithmetic)


@pytest.mark.parametrize("transposed", [False, True])
def test_one_image_needs_no_batch_axis(transposed):
    case = make_case((1, 6, 9, 8), (6, 3, 3, 2), groups=2, transposed=transposed, stride=2)
    case = replace(case, x=case.x[0])
    assert_passes(case, case.run())
    assert_finds_planted_error(case, case.run(), random.Random(1))


def test_bytes_are_exact():
    x = torch.randint(0, 256, (2, 20, 9, 9), dtype=torch.uint8)
    weight = torch.randint(-128, 128, (24, 10, 3, 3), dtype=torch.int8)
    bias = torch.randint(-9999, 9999, (24,), dtype=torch.int32)
    case = Case(x, weight, bias, {"padding": 1, "groups": 2})
    output = case.to(torch.float64).run().int()
    assert_passes(case, output)
    output[1, 13, 8, 0] += 1
    assert_fails_at(case, output, [(1, 13, 8, 0)])


def test_padding_that_reads_outside_the_input():
    """modular/modular#6712"""
    case = make_case((1, 4, 16), (4, 4, 8), padding=7)
    beyond = F.pad(case.x, (7, 7))
    beyond[..., 6] = beyond[..., 23] = 1
    output = case.run()
    output[..., [6, 16]] = F.conv1d(beyond, case.weight, case.bias)[..., [6, 16]]
    assert_fails_at(case, output, [(0, channel, x) for channel in range(4) for x in (6, 16)])


def test_a_group_that_is_left_at_zero():
    """pytorch/pytorch#19912"""
    x = torch.zeros(1, 4, 1, 1)
    x[0, 3] = 1
    case = Case(x, torch.ones(16, 2, 1, 1), None, {"groups": 2})
    assert_passes(case, case.run())
    assert_fails_at(case, torch.zeros(1, 16, 1, 1), [(0, j, 0, 0) for j in range(8, 16)])


@pytest.mark.parametrize("groups", [1, 8])
def test_nan_fails_unless_an_input_explains_it(groups):
    case = make_case((2, 8, 12, 12), (8, 8 // groups, 3, 3), groups=groups)
    output = case.run()
    output[1, 5, 2, 7] = torch.nan
    assert_fails_at(case, output, [(1, 5, 2, 7)])
    case.x[1, 0, 4, 6] = torch.nan
    for report in reports(case, case.run()):
        assert (report.doubt, report.doubt_index) == ("non_finite_input", (1, 0, 2, 4))


@pytest.mark.parametrize("transposed", [False, True])
def test_changed_weights_are_named(transposed):
    case = make_case((1, 8, 9, 9), (8, 4, 2, 3), groups=2, transposed=transposed)
    weight = mc.prepare_convolution(case.weight, groups=2, transposed=transposed, checksum_groups=4)
    case.weight[6, 1, 1, 2] += 1
    report = mc.verify(case.operation(weight), case.run())
    assert [(x.kind, x.index) for x in report.findings] == [("operand_changed", (6, 1, 1, 2))]


@pytest.mark.parametrize("groups", [1, 32])
def test_detached_weights(groups):
    case = make_case((2, 32, 9, 9), (32, 32 // groups, 3, 3), padding=1, groups=groups)
    output, weight = case.run(), case.prepare()
    weight.detach()
    case.weight.fill_(torch.nan)
    assert mc.verify(case.operation(weight), output)
    output[1, 0, 4, 5] += 1
    assert mc.verify(case.operation(weight), output).findings[0].index == (1, 0, 4, 5)


@pytest.mark.parametrize("groups", [1, 16])
def test_consecutive_seeds_take_all_rows(groups):
    case = make_case((1, 16, 20, 20), (16, 16 // groups, 3, 3), padding=1, groups=groups)
    output = case.run()
    output[0, 9, 13, 6] += 1
    turns = [mc.verify(case.operation(), output, row_share=0.25, seed=seed) for seed in range(4)]
    assert {report.checked_share for report in turns} == {0.25}
    assert [x.index for report in turns for x in report.findings] == [(0, 9, 13, 6)]


@pytest.mark.parametrize("groups", [1, 2, 24])
@pytest.mark.parametrize("shape", [(24, 1, 1), (2, 1, 9, 9)])
def test_scaled_and_activated(groups, shape):
    case = make_case((2, 24, 9, 9), (24, 24 // groups, 3, 3), padding=1, groups=groups)
    factors = 1 + torch.rand(shape)
    scaled, result = mc.scaled(case.operation(), factors), case.run() * factors
    for operation, output in ((scaled, result), (mc.activated(scaled, "relu"), result.relu())):
        assert mc.verify(operation, output)
        output = output.clone()
        output[1, 17, 3, 8] += 0.01
        assert [x.index for x in mc.verify(operation, output).findings] == [(1, 17, 3, 8)]


def test_empty_extents():
    weight, bias = torch.randn(4, 3, 3), torch.randn(4)
    assert mc.verify(mc.convolution(torch.empty(0, 3, 8), weight, bias), torch.empty(0, 4, 6))
    assert mc.verify(mc.convolution(torch.randn(2, 3, 8), weight[:0]), torch.empty(2, 0, 6))
    only_bias = bias[:, None].repeat(2, 1, 6)
    for case in (
        Case(torch.empty(2, 0, 8), weight[:, :0], bias),
        Case(torch.empty(2, 3, 0), weight, bias, {"padding": 4}),
    ):
        assert_passes(case, only_bias)
        assert_finds_planted_error(case, only_bias, random.Random(1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounded_taps(dtype):
    case = make_case((2, 32, 10, 10), (32, 24, 4, 4), dtype, transposed=True, stride=2)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert convolution_arithmetic(case.operation()) == "rounded_taps"
        outputs = [case.run(), cases.by_rounded_taps(case)]
    for output in outputs:
        assert mc.verify(case.operation(), output).verdict == "fail"
        assert_passes(case, output, arithmetic="rounded_taps")
        assert mc.verify(case.operation(), output, arithmetic="rounded_taps").suspect_rows < 5
        assert_finds_planted_error(case, output, random.Random(1), 0.1, arithmetic="rounded_taps")


@pytest.mark.parametrize("data", cases.DATA)
def test_rounded_taps_on_all_data(data):
    case = make_case((1, 12, 9, 9), (20, 12, 3, 3), torch.bfloat16, data, padding=1)
    assert_passes(case, cases.by_rounded_taps(case), arithmetic="rounded_taps")


@pytest.mark.parametrize("tile", [2, 4, 6])
@pytest.mark.parametrize("data", cases.DATA)
def test_winograd_passes(tile, data):
    case = make_case((1, 24, 14, 13), (20, 24, 3, 3), data=data, padding=1)
    if data == "huge":
        case.x.mul_(1e-3)  # The transforms need room too.
    output = cases.by_winograd(case, tile)
    assert_passes(case, output, arithmetic="winograd")
    if data in ("normal", "positive"):
        assert mc.verify(case.operation(), output, arithmetic="winograd").suspect_rows < 5
        assert_finds_planted_error(case, output, random.Random(1), 0.01, arithmetic="winograd")


@pytest.mark.parametrize("shapes", [((2, 8, 40), (8, 8, 3)), ((1, 4, 8, 8, 8), (4, 4, 3, 3, 3))])
def test_winograd_in_other_dimensions(shapes):
    case = make_case(*shapes)
    assert_passes(case, cases.by_winograd(case, 6), arithmetic="winograd")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("channels", [1, 8])
def test_winograd_mixes_in_the_inputs_around_a_patch(dtype, channels):
    case = make_case((1, 4, 14, 14), (channels, 4, 3, 3), dtype, has_bias=False)
    case.x[..., 4:] = 0
    output = cases.by_winograd(case, 6)
    assert mc.verify(case.operation(), output).verdict == "fail"
    assert_passes(case, output, arithmetic="winograd")
    case.x[0, 0, 3, 3] = torch.inf
    for report in reports(case, cases.by_winograd(case, 6), arithmetic="winograd"):
        assert report.verdict == "inconclusive"


def test_winograd_in_few_bits_is_no_pass():
    case = make_case((1, 16, 8, 8), (16, 16, 3, 3))
    report = mc.verify(case.operation(), case.run(), arithmetic="winograd+tf32")
    assert (report.verdict, report.doubt) == ("inconclusive", "coarse_accumulator")


@pytest.mark.skipif(not torch._nnpack_available(), reason="no NNPACK for this processor")
@pytest.mark.parametrize(("kernel", "side"), [(3, 8), (3, 30), (5, 20), (1, 20)])
def test_nnpack(kernel, side):
    case = make_case((16, 6, side, side), (8, 6, kernel, kernel))
    case.x[..., side // 2 :] = 0
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        arithmetic, output = convolution_arithmetic(case.operation()), case.run()
    assert arithmetic == "winograd+flush_to_zero"
    assert mc.verify(case.operation(), output, arithmetic=arithmetic)
    assert_finds_planted_error(case, output, random.Random(1), 0.01, arithmetic=arithmetic)


@pytest.mark.skipif(not torch._nnpack_available(), reason="no NNPACK for this processor")
@pytest.mark.parametrize(("size", "verdict"), [(1e4, "pass"), (1e37, "inconclusive")])
def test_nnpack_transforms_the_bias_too(size, verdict):
    case = make_case((2, 1, 38, 38), (24, 1, 3, 3), padding=1)  # It takes Fourier tiles for this.
    case.bias.mul_(size)
    for report in reports(case, cases.by_nnpack(case), arithmetic="winograd+flush_to_zero"):
        assert report.verdict == verdict


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        ((1, 4, 8), (6, 3, 3), {}, "input .* has 4 channels; expected 3"),
        ((1, 4, 8), (6, 1, 3), {"groups": 4}, "groups is 4; expected a divisor"),
        ((1, 4, 8), (6, 4, 3), {"groups": 0}, "groups is 0"),
        ((1, 1, 4, 8), (6, 4, 3), {}, "input .* has rank 4"),
        ((1, 4, 8), (6, 4), {}, "weight .* has rank 2"),
        ((1, 4, 8), (6, 4, 0), {}, "weight .* has an empty kernel"),
        ((1, 4, 8), (6, 4, 3), {"stride": 0}, "stride is"),
        ((1, 4, 8), (6, 4, 3), {"stride": (1, 1)}, "stride has 2 values"),
        ((1, 4, 8), (6, 4, 3), {"padding": -1}, "padding is"),
        ((1, 4, 8), (6, 4, 3), {"dilation": -1}, "dilation is"),
        ((1, 4, 8), (6, 4, 3), {"dilation": 5, "padding": 1}, "10 elements .* at least 11"),
        ((1, 4, 8), (4, 6, 3), {"transposed": True, "padding": 5}, "padding is .* half of the 10"),
        ((1, 4, 8), (4, 6, 3), {"transposed": True, "output_padding": 1}, "output_padding is"),
        ((1, 4, 8), (6, 4, 3), {"bias": torch.ones(4)}, "bias .* expected \\[6\\]"),
        ((1, 4, 8), (6, 4, 3), {"bias": torch.ones(6).int()}, "bias .* has dtype"),
    ],
)
def test_refusals_are_pytorch_s(x, weight, options, message):
    options = dict(options)
    case = Case(torch.ones(x), torch.ones(weight), options.pop("bias", None), options)
    with pytest.raises((RuntimeError, AttributeError)):
        case.run()
    with pytest.raises(ValueError, match=message):
        mc.output_shape(case.operation())


def test_other_refusals():
    x, weight = torch.ones(1, 4, 8), torch.ones(4, 4, 3)
    with pytest.raises(ValueError, match=r"output .* wrong shape; expected \[1, 4, 6\]"):
        mc.verify(mc.convolution(x, weight), torch.ones(1, 6, 4))
    with pytest.raises(ValueError, match="expected 0 unless transposed"):
        mc.output_shape(mc.convolution(x, weight, stride=2, output_padding=1))
    with pytest.raises(TypeError, match="padding is 'same'; expected an integer"):
        mc.output_shape(mc.convolution(x, weight, padding="same"))
    with pytest.raises(ValueError, match="prepared with groups = 1 and transposed = false"):
        mc.output_shape(mc.convolution(x, mc.prepare_convolution(weight), transposed=True))
    with pytest.raises(ValueError, match="expected weights from prepare_convolution"):
        mc.output_shape(mc.convolution(x, mc.prepare_linear(weight[0])))
    with pytest.raises(TypeError, match="unprepared weight"):
        convolution_arithmetic(mc.convolution(x, mc.prepare_convolution(weight)))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.same = nn.Conv2d(3, 8, 3, padding="same", dilation=2)
        self.reflected = nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect", groups=8)
        self.up = nn.ConvTranspose2d(8, 6, 3, stride=2, padding=1)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 4, 5, stride=3))

    def forward(self, x):
        x = self.up(self.reflected(self.same(x)), output_size=(20, 19))
        return self.normed(x.flatten(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_watch_checks_convolutions(dtype):
    model, x = Decoder().to(dtype), torch.randn(2, 3, 10, 10, dtype=dtype)
    with watch(model, quiet=True) as watched:
        model(x)
        assert watched.ok, watched
        assert [layer.checked for layer in watched.counters.values()] == [1] * 4
        model.up.weight.data[5, 0, 2, 1] += 1
        model(x)
    [failure] = watched.failures
    assert (failure.layer, failure.report.findings[0].index) == ("up", (5, 0, 2, 1))
