"""What the package makes of a device's tensors and settings, shown on fakes."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import matcheck as mc
from matcheck._tensors import view
from matcheck.torch import _arithmetic
from matcheck.torch._arithmetic import allowed_by_settings

A2, P310 = 221, 202


def output_on(device):
    return SimpleNamespace(
        is_cuda=device == "cuda", dtype=torch.float32, device=SimpleNamespace(type=device)
    )


@pytest.mark.parametrize(
    ("chip", "allow_hf32", "mode", "cube_math_type", "allowed"),
    [
        (A2, False, None, None, None),
        (A2, False, b"must_keep_origin_dtype", 0, None),
        (A2, False, None, 4, None),
        (A2, True, None, None, "hf32"),
        (A2, False, None, 1, "hf32"),
        (A2, False, None, 3, "hf32"),
        (A2, False, None, 2, "fp16"),
        (A2, False, b"allow_fp32_to_fp16", None, "fp16"),
        (A2, True, b"allow_fp32_to_fp16", None, "hf32"),
        (A2, True, None, 2, "fp16+hf32"),
        (P310, False, None, None, "fp16"),
        (P310, True, None, None, "fp16"),
    ],
)
def test_torch_npu_settings(monkeypatch, chip, allow_hf32, mode, cube_math_type, allowed):
    options = {"ACL_PRECISION_MODE": mode}
    matmul = SimpleNamespace(allow_hf32=allow_hf32, cube_math_type=cube_math_type)
    native = SimpleNamespace(_npu_get_soc_version=lambda: chip, _npu_getOption=options.get)
    fake = SimpleNamespace(_C=native, npu=SimpleNamespace(matmul=matmul))
    monkeypatch.setitem(sys.modules, "torch_npu", fake)
    assert allowed_by_settings(output_on("npu")) == allowed


def test_a_product_done_in_f16_passes_only_when_declared():
    random = np.random.default_rng(1)
    a, b = (random.standard_normal(shape, np.float32) for shape in ((9, 80), (80, 70)))
    a *= 1e-6
    c = (np.float32(np.float16(a)) @ np.float32(np.float16(b))).astype(np.float16).astype(a.dtype)
    assert mc.verify(mc.mm(a, b), c, arithmetic="hf32").verdict == "fail"
    report = mc.verify(mc.mm(a, b), c, arithmetic="fp16")
    assert report
    assert report.arithmetic == mc.Arithmetic(truncates=True, casts_to_f16=True)
    assert mc.verify(mc.mm(a, b), c, arithmetic=report.arithmetic)


def allowed_on_cuda(monkeypatch, precision):
    cuda = SimpleNamespace(matmul=SimpleNamespace(fp32_precision=precision))
    monkeypatch.setattr(_arithmetic, "_backends", SimpleNamespace(cuda=cuda))
    return allowed_by_settings(output_on("cuda"))


def truncated(x, bits):
    fraction, exponent = np.frexp(np.asarray(x, np.float64))
    return np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)


def test_bfx9_allows_tensor_core_sums_of_whole_factors(monkeypatch):
    arithmetic = allowed_on_cuda(monkeypatch, "bfx9")
    assert arithmetic == "tensor_core"
    random = np.random.default_rng(2)
    a, b = (random.random(shape, np.float32) for shape in ((9, 256), (256, 70)))

    def parts(x):
        high = truncated(x, 8)
        middle = truncated(x - high, 8)
        return high, middle, x - high - middle

    # An instruction adds 16 products, and truncates the sum.
    c = np.zeros((9, 70))
    for k in range(0, 256, 16):
        for left in parts(a[:, k : k + 16]):
            for right in parts(b[k : k + 16]):
                c = truncated(c + left @ right, 24)
    assert mc.verify(mc.mm(a, b), np.float32(c), arithmetic=arithmetic, depth="exhaustive")
    cut = np.float32(truncated(a, 11) @ truncated(b, 11))
    assert mc.verify(mc.mm(a, b), cut, arithmetic=arithmetic).verdict == "fail"


def test_an_unknown_precision_is_not_taken_for_ieee(monkeypatch):
    known = [allowed_on_cuda(monkeypatch, name) for name in ("none", "ieee", "tf32")]
    assert known == [None, None, "tf32"]
    with pytest.raises(ValueError, match="'fp6'; expected"):
        allowed_on_cuda(monkeypatch, "fp6")


class OnNpu(torch.Tensor):
    is_cpu = False
    device = SimpleNamespace(type="npu", index=1)


@pytest.fixture
def strip_columns(monkeypatch):
    """What a view is told of a tensor, for a format and the elements in its storage."""
    monkeypatch.setattr(mc._core, "view_address", lambda *arguments: arguments[-1])

    def read(x, code, stored=0):
        fake = SimpleNamespace(get_npu_format=lambda _: code, get_storage_size=lambda _: stored)
        monkeypatch.setitem(sys.modules, "torch_npu", fake)
        return view("x", x.as_subclass(OnNpu))

    return read


def test_plain_npu_formats_are_read_in_any_view(strip_columns):
    for code in (0, 2, 30, 47):
        assert strip_columns(torch.ones(20, 40)[3:, 5:], code) == 0


@pytest.mark.parametrize("code", [3, 4, 12, 27, 32, 33])
def test_private_npu_formats_are_refused(strip_columns, code):
    with pytest.raises(ValueError, match=f"x: .*private format {code}.*npu_format_cast"):
        strip_columns(torch.ones(2, 16, 4, 4), code)


@pytest.mark.parametrize(
    ("code", "dtype", "strip"),
    [
        (29, torch.float16, 16),
        (29, torch.float32, 16),
        (29, torch.int8, 32),
        (50, torch.int8, 16),
        (51, torch.float16, 32),
        (52, torch.float32, 2),
        (53, torch.float32, 4),
        (54, torch.float32, 8),
    ],
)
def test_whole_fractal_tensors_are_read_in_their_strips(strip_columns, code, dtype, strip):
    x = torch.ones(3, 20, 64, dtype=dtype)
    for whole in (x, x.mT):
        assert strip_columns(whole, code, 3 * 32 * 64) == strip


def test_parts_of_fractal_tensors_are_refused(strip_columns):
    x = torch.ones(2, 32, 64, dtype=torch.float16)
    for part in (x[0], x[1], x[:, :16], x[:, 1:], x[..., :48], x.view(2, 64, 32), x.view(-1)):
        with pytest.raises(ValueError, match="slice or a reshaped view"):
            strip_columns(part, 29, x.numel())


class OnDlpackDevice:
    def __init__(self, device_type, index):
        self.device = device_type, index

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **_):
        capsule = np.ones(4, np.float32).__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # The device follows the data pointer.
        (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = self.device
        return capsule


def test_dlpack_tensors_on_ascend(monkeypatch, tmp_path):
    assert view("x", OnDlpackDevice(21, 3)).device == ("ascend", 3)
    with pytest.raises(ValueError, match="device type is 12; expected CPU, CUDA or Ascend"):
        view("x", OnDlpackDevice(12, 3))
    # Without torch_npu the check goes straight to CANN.
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises((RuntimeError, ValueError), match="expected CANN"):
        mc.asum(OnDlpackDevice(21, 3))
