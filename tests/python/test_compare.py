"""The far element and the bias, on PyTorch's own results."""

import pytest
import torch
import torch.nn.functional as F

import matcheck as mc

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def normal(*shape):
    return torch.randn(shape)


def heavy_tailed(*shape):
    return torch.distributions.StudentT(3).sample(shape)


def with_outlier_channels(*shape):
    x = torch.randn(shape)
    x[..., 5::97] *= 50
    return x


def with_a_massive_token(*shape):
    x = torch.randn(shape)
    x[..., 0, 7::300] = 1000
    return x


def gated_mlp(x, w):
    return (F.silu(x @ w / 32) * (x @ w.flip(0) / 32)) @ w.T / 32


# Each with the shapes of its arguments.
KERNELS = {
    "matmul": (lambda a, b: a @ b, (16, 512), (512, 1024)),
    "matvec": (lambda a, b: a @ b, (256, 1024), (1024, 1)),
    "relu": (lambda a, b: F.relu(a @ b - 40), (16, 256), (256, 1024)),
    "gated_mlp": (gated_mlp, (8, 512), (512, 512)),
    "softmax": (lambda x: F.softmax(3 * x, -1), (16, 4096)),
    "log_softmax": (lambda x: F.log_softmax(x, -1), (16, 4096)),
    "layer_norm": (lambda x, w: F.layer_norm(x + 3, (4096,), w[0], w[1]), (16, 4096), (2, 4096)),
    "gelu": (F.gelu, (16, 4096)),
    "cumsum": (lambda x: x.cumsum(-1), (16, 1024)),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *[(1, 2, 128, 64)] * 3,
    ),
    "convolution": (F.conv2d, (2, 8, 20, 20), (16, 8, 3, 3)),
}
DATA = [normal, heavy_tailed, with_outlier_channels, with_a_massive_token]


def results(kernel, data, dtype):
    """What a kernel gives in `dtype`, and in f64."""
    function, first, *others = KERNELS[kernel]
    inputs = [x.to(dtype) for x in (data(*first), *(normal(*shape) for shape in others))]
    return function(*inputs), function(*(x.double() for x in inputs))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_element_of_a_correct_result_is_far_off(kernel, dtype):
    for data in DATA:
        report = mc.compare(*results(kernel, data, dtype), allow_wider_reference=True)
        assert report.mismatch != "element", report


@pytest.mark.parametrize("shape", [(8, 4096), (1, 50000), (4096, 64), (2, 16, 11008)])
def test_one_element_that_is_off_by_a_quarter_of_the_rms_fails(shape):
    for _ in range(20):
        reference = torch.randn(shape).bfloat16()
        output = reference.clone()
        index = tuple(int(torch.randint(extent, ())) for extent in shape)
        output[index] += 0.25
        report = mc.compare(output, reference)
        assert (report.mismatch, report.worst_element.index) == ("element", index)
        assert mc.compare(output, reference, tol=report.tol)


def test_the_bias_tells_cutting_from_rounding():
    exact = torch.randn(64, 512) @ torch.randn(512, 4096)
    cut = (exact.view(torch.int32) & -0x10000).view(torch.float32).bfloat16()
    assert mc.compare(cut, exact.bfloat16()).bias_ulps == pytest.approx(0.5, abs=0.02)
    assert mc.compare(cut, exact.bfloat16(), max_bias_ulps=0.1).mismatch == "bias"
    assert mc.compare(exact.bfloat16(), exact, max_bias_ulps=0.01, allow_wider_reference=True)


def test_subnormal_results_need_atol_against_a_wider_reference():
    exact = torch.linspace(-1e-5, 1e-5, 1000)
    assert not mc.compare(exact.half(), exact, allow_wider_reference=True)
    assert mc.compare(exact.half(), exact, allow_wider_reference=True, atol=2**-25)


def test_the_root_of_a_cancelled_sum_needs_tol():
    x = torch.randn(512, 64, generator=torch.Generator().manual_seed(0))
    got, exact = torch.cdist(x, x), torch.cdist(x.double(), x.double()).float()
    assert not mc.compare(got, exact)
    assert mc.compare(got, exact, tol=1e-4)
