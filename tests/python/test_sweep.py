import gc

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import matcheck as mc

LAYOUTS = ["row_major", "column_major", "padded_row_major", "padded_column_major", "strided"]
ANY_LAYOUT = {f"{tensor}_layouts": LAYOUTS for tensor in "abc"}
QUICK = {"cases": 100, "max_extent": 130}
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """Its kernels differ from one CPU to the next, and some of its convolutions are wrong."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def assert_passes(kernel, **options):
    report = mc.sweep(kernel, **QUICK | options)
    assert report, report
    assert report.passed_cases == (QUICK | options)["cases"]


def failure_of(kernel, correct, defect="wrong_values", **options):
    """The smallest case, which must fail again by itself, and pass with the correct kernel."""
    report = mc.sweep(kernel, **options)
    assert report.defect == defect, report
    case = eval(repr(report.smallest), vars(mc))
    assert mc.sweep_case(kernel, case, **options).defect == defect
    assert mc.sweep_case(correct, case, **options)
    return case


def matmul(call):
    np.matmul(call.a, call.b, out=call.c)


@pytest.mark.parametrize("dtype", [np.float32, "float64"])
def test_numpy_passes(dtype):
    # NumPy 2.4 writes outside an output of one column whose strides are negative.
    layouts = ANY_LAYOUT | {f"{factor}_layouts": [*LAYOUTS, "reversed"] for factor in "ab"}
    assert_passes(matmul, operation="bmm", input_dtype=dtype, **layouts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pytorch_passes(dtype):
    def addmm(call):
        return torch.addmm(call.bias, call.a, call.b, alpha=call.alpha, beta=call.beta)

    # Instructions for bf16 take subnormal inputs as zero.
    arithmetic = "flush_to_zero" if dtype == torch.bfloat16 else None
    assert_passes(addmm, operation="addmm", input_dtype=dtype, arithmetic=arithmetic, **ANY_LAYOUT)


def test_a_dropped_tail_is_shrunk_and_named():
    def kernel(call):
        k = call.k // 16 * 16 or call.k
        return call.a[:, :k] @ call.b[:k]

    case = failure_of(kernel, matmul)
    assert (case.m, case.n, case.k) == (1, 1, 17)
    assert mc.sweep(kernel).diagnosis.cause == "dropped_k_tail"


def test_misuse_of_memory_is_found():
    def accumulates(call):
        call.c[...] += call.a @ call.b

    def clobbers(call):
        matmul(call)
        call.a[...] = 0

    failure_of(accumulates, matmul, "reads_output")
    failure_of(clobbers, matmul, "writes_to_input")
    failure_of(lambda call: None, matmul, "unwritten_output")


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float32", "float16", "float32"),
        ("bfloat16", "float32", "float32"),
        ("float16", "bfloat16", "bfloat16"),
        ("float8_e5m2", "float8_e4m3fn", "bfloat16"),
        ("float8_e4m3fnuz", "float8_e5m2fnuz", "float32"),
    ],
)
def test_mixed_operands_pass(dtypes):
    def kernel(call):
        return (call.a.astype("f4") @ call.b.astype("f4")).astype(call.c.dtype)

    assert_passes(kernel, input_dtype=dtypes[0], b_dtype=dtypes[1], output_dtype=dtypes[2])


def test_narrowing_the_wider_operand_fails():
    options = {"input_dtype": torch.float32, "b_dtype": torch.bfloat16}
    failure_of(
        lambda call: call.a.bfloat16().float() @ call.b.float(),
        lambda call: call.a @ call.b.float(),
        **options,
    )


def dequantized(codes, scales, zero_points, scheme, bug=None):
    """For a factor whose last axis is k."""
    if scheme is None:
        return codes.astype("f4")
    if scheme.packed:
        halves = [codes & 15, codes >> 4][:: -1 if bug == "high_first" else 1]
        codes = np.stack(halves, -1).reshape(*codes.shape[:-1], 2 * codes.shape[-1])
        if scheme.packed == "float4_e2m1fn":
            codes = E2M1[codes]
        elif scheme.packed == "int4" and bug != "unsigned":
            codes = (codes.astype("i1") ^ 8) - 8

    def spread(x):
        lines, k = codes.shape[-2:]
        blocks = np.arange(k) // (scheme.block_k or k or 1)
        if bug == "whole_blocks":
            blocks = np.minimum(blocks, max(k // scheme.block_k - 1, 0))
        rows = np.arange(lines) // (scheme.block_lines or lines or 1)
        return x[..., rows * (bug != "one_scale"), :][..., blocks].astype("f4")

    values = codes.astype("f4")
    if zero_points is not None and bug != "no_zero_points":
        values -= spread(zero_points)
    if scales is None:
        return values
    return values * spread(
        scales.view(ml_dtypes.float8_e8m0fnu) if scales.itemsize == 1 else scales
    )


def quantized_kernel(options, bug=None):
    def kernel(call):
        b = call.b, call.b_scales, call.b_zero_points
        if options["operation"] != "linear":
            b = [x if x is None else x.swapaxes(-1, -2) for x in b]
        b = dequantized(*b, options.get("b_quantization"), bug)
        a = dequantized(call.a, call.a_scales, call.a_zero_points, options.get("a_quantization"))
        wide = "f8" if call.c.dtype == np.int32 else "f4"
        c = a.astype(wide) @ b.swapaxes(-1, -2)
        if call.bias is not None:
            c = c + call.bias.astype(wide)
        if call.c.itemsize == 1:
            limits = np.iinfo(call.c.dtype)
            c = np.rint(c).clip(limits.min, limits.max)
        return c.astype(call.c.dtype)

    return kernel


Scheme = mc.SweepQuantization
QUANTIZED = {
    "w8a8": {
        "operation": "linear",
        "input_dtype": "uint8",
        "b_dtype": "int8",
        "a_quantization": Scheme(block_lines=0, has_zero_points=True),
        "b_quantization": Scheme(),
    },
    "to_int8": {
        "operation": "linear",
        "input_dtype": "int8",
        "output_dtype": "int8",
        "a_quantization": Scheme(block_lines=0),
        "b_quantization": Scheme(),
    },
    "to_uint8": {
        "operation": "bmm",
        "input_dtype": "uint8",
        "b_dtype": "int8",
        "output_dtype": "uint8",
        "a_quantization": Scheme(has_zero_points=True),
        "b_quantization": Scheme(block_k=32),
    },
    "exact": {
        "operation": "mm",
        "input_dtype": "uint8",
        "output_dtype": "int32",
        "a_quantization": Scheme(block_lines=0, has_zero_points=True),
        "b_quantization": Scheme(has_zero_points=True),
    },
    "w4a16": {
        "operation": "linear",
        "input_dtype": "float16",
        "b_quantization": Scheme(
            block_k=32, has_zero_points=True, packed="uint4", scale_dtype="float16"
        ),
    },
    "int4": {"operation": "bmm", "b_quantization": Scheme(block_k=16, packed="int4")},
    "mxfp4": {
        "operation": "mm",
        "input_dtype": "bfloat16",
        "b_quantization": Scheme(block_k=32, packed="float4_e2m1fn", scale_dtype="uint8"),
    },
    "fp8_blocks": {
        "operation": "bmm",
        "input_dtype": "float8_e4m3fn",
        "output_dtype": "bfloat16",
        "a_quantization": Scheme(block_k=32),
        "b_quantization": Scheme(block_lines=32, block_k=32),
    },
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_kernels_pass(name):
    assert_passes(quantized_kernel(QUANTIZED[name]), **QUANTIZED[name])


def test_the_scales_dtype_alone_asks_for_pytorchs_tensors():
    def kernel(call):
        return call.a @ (call.b.float() * call.b_scales.float())

    scheme = mc.SweepQuantization(scale_dtype=torch.bfloat16)
    assert_passes(kernel, b_dtype="int8", b_quantization=scheme, data=["normal"])


def test_numpys_false_declines_too():
    assert mc.sweep(lambda call: np.False_, cases=5).declined_cases == 5


def test_pytorchs_scaled_mm_passes():
    def kernel(call):
        return torch._scaled_mm(
            call.a, call.b, call.a_scales, call.b_scales, out_dtype=torch.bfloat16
        )

    assert_passes(
        kernel,
        input_dtype=torch.float8_e4m3fn,
        output_dtype=torch.bfloat16,
        a_quantization=Scheme(),
        b_quantization=Scheme(),
        includes_empty=False,
    )


@pytest.mark.parametrize(
    ("name", "bug", "n", "k"),
    [
        ("w8a8", "one_scale", 2, 1),
        ("to_int8", "one_scale", 2, 1),
        ("exact", "no_zero_points", 1, 1),
        ("w4a16", "high_first", 1, 2),
        ("w4a16", "no_zero_points", 1, 2),
        ("int4", "unsigned", 1, 2),
        ("mxfp4", "whole_blocks", 1, 34),
        ("fp8_blocks", "one_scale", 33, 1),
    ],
)
def test_quantized_bugs_fail(name, bug, n, k):
    options = QUANTIZED[name]
    case = failure_of(quantized_kernel(options, bug), quantized_kernel(options), **options)
    assert (case.m, case.n, case.k) == (1, n, k)


def sdpa(call):
    return F.scaled_dot_product_attention(
        call.a, call.b, call.value, call.mask, enable_gqa=True, **call.options
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pytorchs_attention_passes(dtype):
    assert_passes(sdpa, operation="attention", input_dtype=dtype)


def attention(call, bug=None):
    options = call.options
    heads = np.arange(call.a.shape[1])
    shared = heads % call.key_heads if bug == "grouping" else heads // call.heads_per_key
    scale = call.k**-0.5 if bug == "scale" else options.get("scale", call.k**-0.5)
    scores = call.a @ call.b[:, shared].swapaxes(-1, -2) * np.float32(scale)
    if "softcap" in options and bug != "softcap":
        scores = options["softcap"] * np.tanh(scores / options["softcap"])
    if call.mask is not None:
        mask = call.mask[:, :1] if bug == "mask" else call.mask
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    ahead = np.arange(call.n) - np.arange(call.m)[:, None]
    if options.get("causal_align") == "bottom_right" and bug != "align":
        ahead -= call.n - call.m
    before, after = options.get("window", (np.inf, np.inf))
    after = 0 if options.get("is_causal") else after
    scores[..., (ahead < -before + (bug == "window")) | (ahead > after)] = -np.inf
    sinks = -np.inf if call.sinks is None or bug == "sinks" else call.sinks[:, None, None]
    top = 0 if bug == "overflow" else np.maximum(scores.max(-1, keepdims=True), sinks)
    with np.errstate(all="ignore"):
        weights = np.exp(scores - top)
        weights /= weights.sum(-1, keepdims=True) + np.exp(sinks - top, dtype="f4")
        return weights @ call.value[:, shared]


FULL_ATTENTION = {
    "operation": "attention",
    "causal_align": "bottom_right",
    "features": [
        *("causal", "boolean_mask", "additive_mask", "grouped_heads", "scale", "value_width"),
        *("window", "softcap", "sinks"),
    ],
}


def test_attention_with_every_feature_passes():
    assert_passes(attention, **FULL_ATTENTION, **ANY_LAYOUT)


@pytest.mark.parametrize(
    ("bug", "shows"),
    [
        ("grouping", lambda case: (case.key_heads, case.heads_per_key) == (2, 2)),
        ("scale", lambda case: set(case.options) == {"causal_align", "scale"}),
        ("softcap", lambda case: set(case.options) == {"causal_align", "softcap"}),
        ("window", lambda case: set(case.options) == {"causal_align", "window"}),
        ("mask", lambda case: case.bias_kind == "per_element"),
        ("align", lambda case: case.m != case.n),
        ("sinks", lambda case: case.has_sinks and case.n == 1),
        ("overflow", lambda case: case.data != "normal"),
    ],
)
def test_attention_bugs_fail(bug, shows):
    case = failure_of(lambda call: attention(call, bug), attention, **FULL_ATTENTION)
    assert shows(case), case


def convolution(call, **changes):
    kind = "conv_transpose" if "output_padding" in call.options else "conv"
    function = getattr(F, f"{kind}{len(call.taps)}d")
    arguments = {"input": call.a, "weight": call.b, "bias": call.bias} | call.options
    return function(**arguments | changes)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pytorchs_convolutions_pass(axes, transposed):
    options = {"spatial_axes": axes, "transposed": transposed, "cases": 50}
    assert_passes(convolution, operation="convolution", input_dtype=torch.float32, **options)


def pads_with_edges(call):
    rows, columns = call.options["padding"]
    padded = F.pad(call.a, (columns, columns, rows, rows), "replicate")
    return convolution(call, input=padded, padding=0)


def ignores_the_layout(call):
    if call.a_layout != "column_major":
        return convolution(call)
    return convolution(call, input=call.a.permute(0, 2, 3, 1).reshape(call.a.shape))


@pytest.mark.parametrize(
    ("kernel", "shows"),
    [
        (pads_with_edges, lambda case: sum(case.options["padding"]) == 1),
        (ignores_the_layout, lambda case: case.a_layout == "column_major"),
        (lambda call: convolution(call, bias=None), lambda case: case.has_bias),
        (lambda call: convolution(call, weight=call.b.flip(-1)), lambda case: case.taps == (1, 2)),
        (
            lambda call: convolution(call, input=call.a.roll(call.k, 1)),
            lambda case: case.options["groups"] == 2,
        ),
    ],
)
def test_convolution_bugs_fail(kernel, shows):
    options = {"operation": "convolution", "input_dtype": torch.float32, "includes_empty": False}
    case = failure_of(kernel, convolution, **options)
    assert shows(case), case


def test_wide_heads_and_many_channels_still_come_with_several_tiles():
    calls = []
    options = {"k_multiple": 64, "cases": 200, "input_dtype": "float16"}
    mc.sweep(lambda call: calls.append(call.c.shape) or False, operation="convolution", **options)
    assert any(min(shape[2:]) > 32 for shape in calls)
    calls.clear()
    mc.sweep(lambda call: calls.append((call.m, call.n)) or False, operation="attention", **options)
    assert any(min(shape) > 128 for shape in calls)


def test_cases_keep_to_the_features_even_while_they_shrink():
    def kernel(call):
        assert call.a.shape[1] == call.b.shape[1] and call.value.shape == call.b.shape
        assert call.mask is None and set(call.options) <= {"is_causal"} and call.k % 8 == 0
        return attention(call) * (1 + (call.key_heads > 1))

    report = mc.sweep(kernel, operation="attention", features=["causal"], k_multiple=8)
    assert "heads 2, key heads 2, queries 1, keys 1, width 8;" in report.text


def test_a_kernel_that_declines_everything_has_not_passed():
    report = mc.sweep(lambda call: False, cases=5)
    assert (report.verdict, report.declined_cases, report.smallest) == ("inconclusive", 5, None)


def test_tensors_outlive_their_case_and_an_exception_names_it():
    kept = []

    def kernel(call):
        kept.extend([call.a, call.a.clone()])
        raise KeyError("no such tile")

    with pytest.raises(KeyError, match=r"case SweepCase\(m=40, k=50\)"):
        mc.sweep_case(kernel, mc.SweepCase(m=40, k=50), input_dtype=torch.float32)
    gc.collect()
    assert mc.sweep(matmul, cases=5)
    assert torch.equal(*kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"case": 3}, "unexpected keyword argument 'case'"),
        ({"a_layouts": "row_major"}, "expected a list"),
        ({"features": ["casual"]}, "expected one of causal"),
        ({"scalars": [(1, 2, 3)]}, "alpha and beta"),
        ({"input_dtype": "complex64"}, "expected a real float"),
        ({"input_dtype": torch.float32, "a_layouts": ["reversed"]}, "reversed"),
        ({"operation": "grouped_mm"}, "operation is grouped_mm"),
        ({"operation": "attention", "input_dtype": "int8"}, "expected f64"),
        ({"operation": "convolution", "spatial_axes": 4}, "spatial_axes is 4"),
        ({"operation": "convolution", "b_quantization": Scheme()}, "expected a product"),
        ({"b_quantization": Scheme()}, "cannot be codes"),
        ({"b_quantization": Scheme(packed="int4"), "b_layouts": ["row_major"]}, "along k"),
        ({"b_quantization": {}}, "expected a SweepQuantization"),
        ({"output_dtype": "float64"}, "returned float32"),
    ],
)
def test_bad_options_raise(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mc.sweep(lambda call: call.a @ call.b, **options)


@pytest.mark.parametrize(
    ("operation", "case", "message"),
    [
        ("mm", mc.SweepCase(options={"scale": 1}), "unexpected keyword"),
        ("attention", mc.SweepCase(), "key_heads is 0"),
        ("attention", mc.SweepCase(key_heads=1000, m=9000, n=9000), "number of elements"),
        ("convolution", mc.SweepCase(), "weight"),
        ("convolution", mc.SweepCase(image=(2,), taps=(3,)), "expected at least 3"),
        ("convolution", mc.SweepCase(image=(2**40,), taps=(3,)), "number of elements"),
    ],
)
def test_bad_cases_raise(operation, case, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mc.sweep_case(pytest.fail, case, operation=operation)
