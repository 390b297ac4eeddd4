import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import matcheck

ROOT = Path(__file__).parents[2]
CASES = runpy.run_path(str(ROOT / "bench" / "operations" / "attention_cases.py"))
BUGS, DATA, DTYPES, KERNELS, VARIANTS = (
    CASES[name] for name in ("BUGS", "DATA", "DTYPES", "KERNELS", "VARIANTS")
)
Case, make_case, exact, tiled = (CASES[name] for name in ("Case", "make_case", "exact", "tiled"))
sdpa = torch.nn.functional.scaled_dot_product_attention
both_depths = pytest.mark.parametrize("depth", ["screen", "exhaustive"])


def assert_all_kernels_pass(case, depth):
    for name, (kernel, arithmetic) in CASES["kernels_for"](case).items():
        report = matcheck.verify(case.operation(), kernel(case), arithmetic=arithmetic, depth=depth)
        assert report.ok, f"{name}: {report}"


@both_depths
@pytest.mark.parametrize("dtype", DTYPES)
def test_correct_kernels_pass_on_every_kind_of_data(dtype, depth):
    for kind in DATA:
        assert_all_kernels_pass(make_case(kind, DTYPES[dtype], 6, 300, 32), depth)


@both_depths
@pytest.mark.parametrize("dtype", DTYPES)
def test_correct_kernels_pass_with_every_kind_of_mask(dtype, depth):
    for variant in VARIANTS.values():
        for queries, keys in ((70, 70), (9, 150), (40, 5)):
            case = variant(make_case("normal", DTYPES[dtype], queries, keys, 24))
            assert_all_kernels_pass(case, depth)


def test_ordinary_rows_need_no_exact_pass():
    for dtype in (torch.float32, torch.half, torch.bfloat16):
        for name in ("plain", "causal", "window", "boolean mask", "alibi", "softcap", "sinks"):
            case = VARIANTS[name](make_case("normal", dtype, 70, 150, 24))
            report = matcheck.verify(case.operation(), tiled(case))
            assert (report.verdict, report.suspect_rows) == ("pass", 0), name


@both_depths
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("bug", BUGS)
def test_planted_bugs_fail_where_the_output_is_off(bug, dtype, depth):
    ask, kernel = BUGS[bug]
    case = ask(make_case("normal", DTYPES[dtype], 16, 128, 64))
    output, right = kernel(case), exact(case)
    report = matcheck.verify(case.operation(), output, depth=depth)
    assert report.verdict == "fail"
    for finding in report.findings:
        assert finding.got == output[finding.index].item()
        assert finding.expected == pytest.approx(right[finding.index].item(), abs=1e-12)


def test_a_causal_mask_from_the_wrong_corner_fails_in_every_row():
    q, k, v = torch.randn(5, 16), torch.randn(6, 16), torch.randn(6, 1)
    output = sdpa(q, k, v, is_causal=True)
    assert matcheck.verify(matcheck.attention(q, k, v, is_causal=True), output).ok
    decoding = matcheck.attention(q, k, v, is_causal=True, causal_align="bottom_right")
    found = matcheck.verify(decoding, output).findings
    assert [finding.index for finding in found] == [(row, 0) for row in range(5)]


def test_a_hidden_key_fails_only_the_rows_that_see_it():
    q, k, v = torch.randn(8, 16), torch.randn(8, 16), torch.randn(8, 1)
    output = sdpa(q, k, v, torch.ones(8, 8, dtype=torch.bool).tril() & (torch.arange(8) != 5))
    found = matcheck.verify(matcheck.attention(q, k, v, is_causal=True), output).findings
    assert [finding.index for finding in found] == [(5, 0), (6, 0), (7, 0)]


def test_wrong_grouping_fails_only_the_heads_that_it_moves():
    case = make_case("normal", torch.float32, 1, 30, 1)
    found = matcheck.verify(case.operation(), BUGS["heads grouped in turn"][1](case)).findings
    assert [finding.index for finding in found] == [(0, 1, 0, 0), (0, 2, 0, 0)]


def test_stored_scores_must_be_declared():
    case = make_case("peaked", torch.bfloat16, 16, 64, 48)
    output = KERNELS["eager"][0](case)
    assert matcheck.verify(case.operation(), output).verdict == "fail"
    assert matcheck.verify(case.operation(), output, arithmetic="rounded_scores").ok
    wrong = matcheck.verify(case.operation(), output.flip(2), arithmetic="rounded_scores")
    assert wrong.verdict == "fail"


@pytest.mark.parametrize(
    ("arithmetic", "cut"),
    [
        ("tf32", lambda x: (x.view(torch.int32) & -(2**13)).view(torch.float32)),
        ("bf16", lambda x: x.bfloat16().float()),
        ("fp16", lambda x: x.half().float()),
    ],
)
@both_depths
def test_cut_inputs_must_be_declared(arithmetic, cut, depth):
    for kind in ("normal", "positive", "values are keys"):
        case = make_case(kind, torch.float32, 8, 100, 32)
        q, k, v = (cut(x) for x in (case.query, case.key, case.value))
        weights = (q @ case.for_each_query_head(k).mT * case.factor()).softmax(-1)
        output = cut(weights) @ case.for_each_query_head(v)
        assert matcheck.verify(case.operation(), output, depth=depth).verdict == "fail"
        assert matcheck.verify(case.operation(), output, arithmetic=arithmetic, depth=depth).ok


@pytest.mark.parametrize(("dtype", "arithmetic"), [("bf16", "bf16"), ("f16", "hf32")])
def test_queries_scaled_in_16_bits_must_be_declared(dtype, arithmetic):
    case = make_case("peaked", DTYPES[dtype], 16, 64, 48)
    output = tiled(replace(case, query=case.query * case.factor(), scale=1.0))
    assert matcheck.verify(case.operation(), output).verdict == "fail"
    assert matcheck.verify(case.operation(), output, arithmetic=arithmetic).ok


def test_parts_in_16_bits_must_be_declared():
    case = make_case("normal", torch.bfloat16, 8, 512, 32, heads=(2, 2))
    case = replace(case, value=case.value + torch.arange(512)[:, None].div(64).floor() % 2 * 8 - 4)
    case = replace(case, value=case.value.bfloat16())
    weights = (case.query.float() @ case.key.float().mT * case.factor()).softmax(-1)
    parts = zip(weights.split(64, -1), case.value.float().split(64, -2), strict=True)
    output = sum((p @ v).bfloat16() for p, v in parts)
    assert matcheck.verify(case.operation(), output).verdict == "fail"
    assert matcheck.verify(case.operation(), output, arithmetic="reduced_split_k").ok


@both_depths
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_error_of_the_stated_size_is_caught(dtype, depth):
    for kind in DATA:
        for variant in ("plain", "causal", "sinks"):
            case = VARIANTS[variant](make_case(kind, DTYPES[dtype], 3, 90, 8))
            output = exact(case)
            limit = matcheck.verify(case.operation(), output, depth=depth).detectable_error
            step = limit * torch.randn_like(output).sign()
            wrong = torch.nextafter(output + step, output + 2 * step)
            report = matcheck.verify(case.operation(), wrong, depth=depth, max_findings=1000)
            assert report.finding_count == output.numel(), (kind, variant)


@both_depths
@pytest.mark.parametrize("garbage", [torch.nan, torch.inf, 3e38])
@pytest.mark.parametrize("hidden", [-torch.inf, -1e9])
@pytest.mark.parametrize("name", ["key", "value"])
def test_garbage_behind_a_mask_is_no_alarm(name, hidden, garbage, depth):
    if hidden == -1e9 and garbage == 3e38 and name == "key":
        garbage = 1e6  # A finite mask cannot hide larger scores than itself.
    case = make_case("normal", torch.float32, 5, 100, 16)
    is_unused = (torch.arange(100) >= 70) | (torch.arange(100) == 9)
    case = replace(case, attn_mask=torch.where(is_unused, hidden, 0))
    spoiled = replace(case, **{name: vars(case)[name].masked_fill(is_unused[:, None], garbage)})
    assert matcheck.verify(spoiled.operation(), tiled(case), depth=depth).ok
    assert matcheck.verify(spoiled.operation(), tiled(case) + 0.01, depth=depth).verdict == "fail"
    for kernel, arithmetic in KERNELS.values():
        output = kernel(spoiled)
        report = matcheck.verify(spoiled.operation(), output, arithmetic=arithmetic, depth=depth)
        assert report.verdict == ("inconclusive" if output.isnan().any() else "pass"), report


@pytest.mark.parametrize(
    ("query", "key", "value", "mask"),
    [
        ((7, 8), (9, 8), (9, 3), (9,)),
        ((3, 7, 8), (9, 8), (3, 9, 20), (7, 1)),
        ((2, 1, 7, 8), (3, 9, 8), (1, 9, 8), (2, 1, 1, 9)),
        ((2, 1, 2, 6, 7, 8), (3, 1, 2, 9, 8), (2, 3, 9, 5), (6, 7, 9)),
        ((2, 0, 8), (2, 9, 8), (2, 9, 3), (0, 9)),
        ((2, 7, 8), (2, 0, 8), (2, 0, 3), (7, 0)),
        ((2, 7, 8), (2, 9, 8), (2, 9, 0), (7, 9)),
    ],
)
def test_shapes_broadcast_as_in_pytorch(query, key, value, mask):
    q, k, v, m = (torch.randn(shape) for shape in (query, key, value, mask))
    output = sdpa(q, k, v, m, enable_gqa=len(query) > 4)
    operation = matcheck.attention(q, k, v, m)
    assert matcheck.output_shape(operation) == output.shape
    assert matcheck.verify(operation, output).ok
    assert matcheck.verify(operation, output + 0.01).ok == (output.numel() == 0)


def test_numpy_arrays_with_any_strides(random):
    q, k, v = (random.standard_normal((40, 3, 34), np.float32) for _ in range(3))
    q, k, v = (x.transpose(1, 0, 2)[:, ::-1, ::2] for x in (q, k, v))
    mask = random.standard_normal((40, 40)).T
    weights = np.exp(0.3 * q @ k.mT + mask)
    output = np.asfortranarray(weights / weights.sum(-1, keepdims=True) @ v, np.float32)
    operation = matcheck.attention(q, k, v, mask, scale=0.3)
    assert matcheck.verify(operation, output).ok
    output[2, 31, 16] += 0.001
    assert [x.index for x in matcheck.verify(operation, output).findings] == [(2, 31, 16)]


def test_bad_arguments_raise_with_their_name():
    x = torch.randn(4, 5, 8)
    with pytest.raises(ValueError, match=r"key f32\[3, 5, 8\] has 3 heads"):
        matcheck.verify(matcheck.attention(x, x[:3], x), x.clone())
    with pytest.raises(TypeError, match="sinks"):
        matcheck.attention(x, x, x, sinks=[1.0])
