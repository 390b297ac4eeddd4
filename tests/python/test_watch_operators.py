"""Each kind of operator under a watch: right results pass, and planted faults are found."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from watching import FLOATS, Calls, Faulty, counted_work, damage, watch

from matcheck._cli.main import main
from matcheck.torch._packing import unpack_int4

FP8, BF16 = torch.float8_e4m3fn, torch.bfloat16
ENDS = torch.tensor([16, 16, 48], dtype=torch.int32)
FLASH = "_scaled_dot_product_flash_attention_for_cpu"


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def scaled_operands():
    return randn(16, 64).to(FP8), randn(32, 64).to(FP8).T, torch.rand(16, 1), torch.rand(1, 32)


def int4_operands():
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (80, 64)).int(), 1)
    return randn(5, 64, dtype=BF16), packed, randn(2, 80, 2, dtype=BF16)


def normal(*shapes):
    return lambda: [randn(shape) for shape in shapes]


def scaled_v2(a, b, scale_a, scale_b):
    by_row = F.ScalingType.RowWise
    return F.scaled_mm(a, b, scale_a, by_row, scale_b, by_row, output_dtype=BF16)


# The operator that a fault is planted in, the call, its tensors, and its multiply-adds.
CASES = {
    "mm": ("mm", torch.mm, normal((5, 7), (7, 9)), 315),
    "mm out": (
        "mm",
        lambda a, b: torch.mm(a.data, b.data, out=randn(5, 9)),
        normal((5, 7), (7, 9)),
        315,
    ),
    "addmm": ("addmm", lambda *x: torch.addmm(*x, alpha=2, beta=3), normal(9, (5, 7), (7, 9)), 315),
    "addmm_": (
        "addmm_",
        lambda c, a, b: c.clone().addmm_(a, b),
        normal((5, 9), (5, 7), (7, 9)),
        315,
    ),
    "bmm": ("bmm", torch.bmm, normal((2, 5, 7), (2, 7, 9)), 630),
    "baddbmm": ("baddbmm", torch.baddbmm, normal(9, (2, 5, 7), (2, 7, 9)), 630),
    "addbmm": ("addbmm", torch.addbmm, normal(9, (2, 5, 7), (2, 7, 9)), 630),
    "mv": ("mv", torch.mv, normal((5, 7), 7), 35),
    "addmv": ("addmv", torch.addmv, normal(5, (5, 7), 7), 35),
    "dot": ("dot", torch.dot, normal(7, 7), 7),
    "vdot": ("vdot", torch.vdot, lambda: randn(2, 7, dtype=torch.complex64), 7),
    "matmul": ("bmm", torch.matmul, normal((2, 1, 5, 7), (3, 7, 9)), 1890),
    "einsum": ("bmm", lambda *x: torch.einsum("bij,kj->bki", *x), normal((2, 5, 7), (9, 7)), 630),
    "linear": ("addmm", F.linear, normal((2, 5, 7), (9, 7), 9), 630),
    "conv1d": ("convolution", F.conv1d, normal((2, 3, 8), (4, 3, 3), 4), 432),
    "conv3d": ("convolution", F.conv3d, normal((1, 2, 3, 3, 3), (4, 2, 2, 2, 2)), 512),
    "transposed": ("convolution", F.conv_transpose2d, normal((1, 3, 4, 4), (3, 2, 2, 2)), 384),
    "attention": (FLASH, F.scaled_dot_product_attention, normal(*[(1, 2, 6, 8)] * 3), 1152),
    "causal attention": (
        FLASH,
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True, scale=0.1),
        normal((1, 4, 6, 8), (1, 2, 6, 8), (1, 2, 6, 8)),
        2304,
    ),
    "masked attention": (
        FLASH,
        lambda *x: F.scaled_dot_product_attention(*x, torch.eye(6) < 1),
        normal(*[(1, 2, 6, 8)] * 3),
        1152,
    ),
    "experts": (
        "_grouped_mm",
        lambda *x: torch._grouped_mm(*x, ENDS),
        normal((48, 8), (3, 8, 16)),
        6144,
    ),
    "experts by depth": (
        "_grouped_mm",
        lambda *x: torch._grouped_mm(*x, ENDS),
        normal((8, 48), (48, 16)),
        6144,
    ),
    "experts by column": (
        "_grouped_mm",
        lambda *x: torch._grouped_mm(*x, ENDS),
        normal((3, 16, 8), (8, 48)),
        6144,
    ),
    "int8": ("_int_mm", torch._int_mm, lambda: (codes(20, 32), codes(32, 24)), 15360),
    "fp8": ("_scaled_mm", lambda *x: torch._scaled_mm(*x, out_dtype=BF16), scaled_operands, 32768),
    "fp8 v2": ("_scaled_mm_v2", scaled_v2, scaled_operands, 32768),
    "int8 weights": (
        "_weight_int8pack_mm",
        torch._weight_int8pack_mm,
        lambda: (randn(5, 64, dtype=BF16), codes(32, 64), randn(32, dtype=BF16)),
        10240,
    ),
    "int4 weights": (
        "_weight_int4pack_mm_for_cpu",
        lambda x, w, scales: torch._weight_int4pack_mm_for_cpu(x, w, 32, scales),
        int4_operands,
        25600,
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    name, function, tensors, work = CASES[request.param]
    return name, Calls(function, *tensors()), work


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_right_results_pass_unchanged(case, mode):
    _, model, work = case
    with mode():
        expected = model()
        with watch(model) as watched:
            assert all(torch.equal(model(), expected) for _ in range(3))
    assert watched.ok, watched
    assert (watched.coverage, counted_work(watched)) == (1, 3 * work)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_fault_from_a_mode_is_found(case, is_inside):
    name, model, _ = case
    watched, fault = watch(model), Faulty(name)
    with watched if is_inside else fault, fault if is_inside else watched, torch.no_grad():
        model()
    assert fault.planted == 1
    assert [(x.layer, x.culprit) for x in watched.failures] == [("Calls", "computation")]


def test_the_evidence_of_a_fault_replays(case, tmp_path, capsys):
    name, model, _ = case
    with watch(model, evidence_directory=tmp_path) as watched, Faulty(name), torch.no_grad():
        model()
    (failure,) = watched.failures
    assert list(tmp_path.iterdir()) == [failure.evidence], failure.evidence_error
    assert str(failure.evidence) in str(watched)
    assert main(["replay", str(failure.evidence)]) == 1
    assert f"element {list(failure.report.findings[0].index)}" in capsys.readouterr().out


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_fault_from_a_prepended_hook_is_found(case, is_in_place):
    def hook(_module, _args, output):
        damage(output := output if is_in_place else output.clone())
        return output

    _, model, _ = case
    with watch(model) as watched, torch.no_grad():
        model()
        with model.register_forward_hook(lambda *_: None, prepend=True):
            model()
        with model.register_forward_hook(hook):
            model()
        assert watched.ok, watched
        with model.register_forward_hook(hook, prepend=True):
            model()
    assert [x.layer for x in watched.failures] == ["Calls"]


@pytest.mark.parametrize(
    "name",
    ["mm", "addmm", "linear", "conv3d", "experts", "int8", "fp8", "int8 weights", "int4 weights"],
)
def test_changed_parameters_are_told_from_a_fault(name):
    _, function, tensors, _ = CASES[name]
    model = Calls(function, *tensors())
    weights = (model.p2 if name == "addmm" else model.p1).data
    with watch(model) as watched, torch.no_grad():
        model(), model()
        weights.copy_(weights.float().flip(-1).flip(-2))
        model()
        assert [x.culprit for x in watched.failures] == ["weights"]
        watched.forget_weights()
        model()
    assert len(watched.failures) == 1
    assert "forget_weights()" in str(watched)


@pytest.mark.parametrize("shape", [(16, 32), (48, 64), (64, 256), (208, 96)])
def test_int4_weights_are_unpacked(shape):
    plain = torch.randint(16, shape, dtype=torch.int32)
    unpacked = unpack_int4(torch._convert_weight_to_int4pack_for_cpu(plain, 1))
    assert torch.equal(unpacked.int(), plain[:, 0::2] | plain[:, 1::2] << 4)


def random_convolution(random, dtype):
    rank, groups, is_transposed = (int(random.choice(x)) for x in ([1, 2, 2, 3], [1, 1, 2, 6], 2))

    def axes(low, high):
        return [int(x) for x in random.integers(low, high, rank)]

    options = {"stride": axes(1, 4), "padding": axes(0, 2), "dilation": axes(1, 3)}
    if is_transposed:
        limits = map(max, options["stride"], options["dilation"])
        options["output_padding"] = [int(random.integers(limit)) for limit in limits]
    kind = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    layer = kind(6, 12, axes(1, 4), groups=groups, dtype=dtype, **options)
    x = randn(int(random.choice([1, 2, 9])), 6, *axes(5, 9), dtype=dtype)
    return layer, (x.abs() if random.random() < 0.5 else x).requires_grad_()


@pytest.mark.parametrize("uses_onednn", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gradients_of_convolutions(random, monkeypatch, dtype, uses_onednn):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", uses_onednn)
    for turn in range(40):
        layer, x = random_convolution(random, dtype)
        with watch(layer) as watched:
            layer(x).square().sum().backward()
            assert watched.ok, (layer, x.shape, str(watched))
            assert [x.checked for x in watched.counters.values()] == [1, 2]
            with Faulty("convolution_backward", result=turn % 2):
                layer(x).square().sum().backward()
        name = f"{type(layer).__name__} (backward)"
        assert [x.layer for x in watched.failures] == [name], (layer, x.shape, turn)


def test_gradients_are_named_by_their_module():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4, bias=False))
    x = randn(3, 5, 8).transpose(0, 1)
    with watch(model) as watched:
        loss = model(x).sum()
        with Faulty("mm"):
            loss.backward()
    assert [x.layer for x in watched.failures] == ["2 (backward)"] * 2 + ["0 (backward)"]


def test_a_gradient_that_is_flushed_to_zero_is_found():
    class Flushing(Faulty):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.mm.default:
                args = [x * (x.abs() >= 2**-14) for x in args]
            return func(*args, **(kwargs or {}))

    layer = nn.Linear(64, 64, dtype=torch.float16)
    with watch(layer) as watched:
        y = layer(torch.ones(64, 64, dtype=torch.float16))
        with Flushing():
            y.backward(torch.full_like(y, 2**-15))
    assert not layer.weight.grad.any()
    assert [x.layer for x in watched.failures] == ["Linear (backward)"]


def quantise(model, name):
    from torchao import quantization as ao
    from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

    configs = {
        "int8": ao.Int8WeightOnlyConfig,
        "int8 dynamic": ao.Int8DynamicActivationInt8WeightConfig,
        "fp8": ao.Float8WeightOnlyConfig,
        "int4": lambda: PrototypeInt4WeightOnlyConfig(group_size=32),
        "int4 unpacked": lambda: ao.IntxWeightOnlyConfig(weight_dtype=torch.int4),
    }
    ao.quantize_(model, configs[name]())


@pytest.mark.parametrize("name", ["int8", "int8 dynamic", "fp8", "int4", "int4 unpacked"])
def test_torchao(name):
    model = nn.Sequential(nn.Linear(128, 64), nn.GELU(), nn.Linear(64, 32)).to(BF16)
    quantise(model, name)
    assert type(model[0].weight) is not nn.Parameter
    x = randn(20, 128, dtype=BF16)
    fault = Faulty("mm", "addmm", "_int_mm", "_scaled_mm", "_weight_int4pack_mm_for_cpu")
    with torch.no_grad():
        expected = model(x)
        with watch(model) as watched:
            assert torch.equal(model(x), expected)
            assert watched.ok, watched
            assert (watched.coverage, counted_work(watched)) == (1, 20 * 64 * 160)
            with fault:
                model(x)
            with model[2].register_forward_hook(lambda m, x, y: damage(y), prepend=True):
                model(x)
    assert [failure.layer for failure in watched.failures] == ["0", "2", "2"]


def dynamic_int8():
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))


def attention_with_gradients(x):
    output = F.scaled_dot_product_attention(x, x, x)
    return torch.autograd.grad(output.sum(), x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "named", "work"),
    [
        (lambda: nn.LSTM(8, 16), "mkldnn_rnn_layer", 4 * 64 * 24),
        (dynamic_int8, "quantized::linear_dynamic", 256),
        (lambda: Calls(lambda a: a.to_sparse() @ a, randn(4, 4)), "dense", 64),
        (lambda: Calls(torch.mm, *torch.ones(2, 4, 4, dtype=torch.int64)), "int64", 64),
        (lambda: Calls(attention_with_gradients, randn(1, 1, 4, 8)), "for_cpu_backward", 640),
    ],
)
def test_an_operator_without_a_check_lowers_the_coverage_alone(make, named, work):
    model = nn.ModuleDict({"plain": nn.Linear(8, 8), "other": make()})
    x = randn(4, 8)
    with watch(model) as watched:
        model.plain(x)
        model.other() if isinstance(model.other, Calls) else model.other(x)
    assert watched.ok, watched
    assert watched.coverage == pytest.approx(1 - work / counted_work(watched))
    (line,) = str(watched).splitlines()[1:]
    assert line.startswith("other")
    assert named in line


def test_an_operator_of_another_library_is_named():
    @torch.library.custom_op("elsewhere::tiny_gemm", mutates_args=())
    def tiny_gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(a.detach().numpy() @ b.detach().numpy())

    model = Calls(lambda a, b: tiny_gemm(a, b) @ b, randn(4, 4), randn(4, 4))
    with watch(model) as watched:
        model()
    assert (watched.ok, watched.coverage) == (True, 0.5)
    assert "elsewhere::tiny_gemm" in str(watched)


def test_a_layer_that_bypasses_the_dispatcher_is_named():
    class Direct(nn.Linear):
        def forward(self, x):
            return torch.from_numpy(x.numpy() @ self.weight.numpy().T)

    model = nn.Sequential(nn.Linear(8, 8), Direct(8, 24)).requires_grad_(False)
    with watch(model) as watched:
        model(randn(4, 8))
    assert (watched.ok, watched.coverage) == (True, 0.25)
    assert "1: not checked, 75.0% of the work: its forward dispatched no" in str(watched)


def test_the_share_of_attention_is_shown():
    model = Calls(F.scaled_dot_product_attention, *randn(3, 1, 4, 512, 32))
    for options, shown in (
        ({}, "6.2%"),
        ({"row_share": 1}, "100.0%"),
        ({"row_share": 0.25}, "25.0%"),
    ):
        with watch(model, **options) as watched:
            model()
        assert f"{shown} of attention's rows recomputed" in str(watched)
        assert watched.counters["Calls"].checked_share == pytest.approx(
            float(shown[:-1]) / 100, 0.01
        )


def test_single_queries_take_turns():
    model = Calls(F.scaled_dot_product_attention, randn(1, 2, 1, 8), *randn(2, 1, 2, 9, 8))
    for options, checked in (({}, 3), ({"row_share": 1}, 66)):
        with watch(model, **options) as watched:
            for _ in range(66):
                model()
        layer = watched.counters["Calls"]
        assert (layer.checked, layer.skipped, watched.coverage) == (checked, 66 - checked, 1)
