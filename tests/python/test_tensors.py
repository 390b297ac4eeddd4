"""Every kind of tensor is read in place, or refused clearly."""

import gc
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch

import matcheck as mc
from matcheck._contexts import _place
from matcheck._tensors import view

DTYPES = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 uint8 int16 int32 int64
bool complex64 complex128""".split()  # noqa: SIM905


def only_dlpack(tensor):
    methods = {
        "__dlpack__": lambda _, **keywords: tensor.__dlpack__(**keywords),
        "__dlpack_device__": lambda _: tensor.__dlpack_device__(),
    }
    return type("Foreign", (), methods)()


@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype_from_each_source_without_a_copy(name):
    values = np.arange(12).reshape(3, 4) % 5
    array = values.astype(getattr(ml_dtypes, name, name)).T[1:]
    array.flags.writeable = False
    tensor = torch.from_numpy(values).to(getattr(torch, name)).T[1:]
    assert view("x", array).address == array.ctypes.data
    for source in (tensor, only_dlpack(tensor)):
        assert view("x", source).address == tensor.data_ptr()
        report = mc.compare(source, array)
        assert (report.ok, report.dtype, report.shape) == (True, name, (3, 3))
        assert not mc.compare(source, array[::-1])


@pytest.mark.parametrize(
    "x, total",
    [
        (np.float32(-2), 2),
        (np.array(3 - 4j), 7),
        (torch.tensor(-2.0, requires_grad=True), 2),
        (np.empty((0, 3)), 0),
        (torch.empty(2, 0), 0),
        (np.broadcast_to(np.float16(1), (5, 6)), 30),
        (np.arange(4.0, dtype=">f4")[::-1], 6),
        (np.array([(1, 2.5), (1, -1)], dtype="u1,f4")["f1"], 3.5),
        (np.frombuffer(b"\0" + np.float64([1, 2]).tobytes(), np.float64, offset=1), 3),
    ],
)
def test_odd_tensors(x, total):
    assert mc.asum(x) == total


def test_lazy_conjugates_and_negations_count():
    z = torch.randn(5, dtype=torch.complex64)
    assert mc.compare(z.conj(), z.conj().resolve_conj())
    assert not mc.compare(z.conj(), z)
    assert mc.compare(z.conj().imag, -z.imag)


@pytest.mark.parametrize(
    "x, words",
    [
        ([1.0], "list"),
        (None, "NoneType"),
        (np.array(["a"]), "str"),
        (np.array([object()]), "object"),
        (np.ones(2, np.uint32), "uint32"),
        (np.ma.masked_array([1.0], [True]), "mask"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2).to(torch.float8_e8m0fnu), "e8m0fnu"),
        (only_dlpack(np.ones(2, np.uint32)), "DLPack"),
    ],
)
def test_what_cannot_be_read_is_named(x, words):
    with pytest.raises(TypeError, match=f"reference.*{words}"):
        mc.compare(np.ones(2), x)


def test_too_many_axes():
    with pytest.raises(ValueError, match="rank 9"):
        mc.asum(np.ones((1,) * 9))


def test_operands_stay_alive_until_detached(product):
    a, b, c = (x.copy() for x in product)
    watcher = weakref.ref(b)
    weights = mc.prepare_mm(b)
    operation = mc.mm(a, weights)
    del a, b
    gc.collect()
    assert mc.verify(operation, c, depth="exhaustive")
    weights.detach()
    assert watcher() is None
    assert mc.verify(operation, c)
    assert not mc.verify(operation, -c)


def test_memory_that_moved_or_was_freed_is_not_read():
    a, b = torch.ones(2, 600), torch.ones(600, 600)
    c, weights = a @ b, mc.prepare_mm(b)
    b.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="moved"):
        mc.verify(mc.mm(a, weights), c)
    with pytest.raises(ValueError, match="null"):
        mc.verify(mc.mm(a, b), c)


def test_other_threads_run_during_a_check():
    a = np.ones((400, 400), np.float32)
    operation, c = mc.mm(a, a), a @ a
    context = mc._contexts.host_context()
    start, seen, done = context.judged_elements, set(), threading.Event()

    def follow():
        while not done.is_set():
            seen.add(context.judged_elements - start)
            time.sleep(0)

    follower = threading.Thread(target=follow)
    follower.start()
    # Only a thread that runs in the middle of a call can see a count between its ends.
    for _ in range(200):
        assert mc.verify(operation, c, depth="exhaustive")
        if any(count % c.size for count in seen.copy()):
            break
    done.set()
    follower.join()
    assert any(count % c.size for count in seen)


def test_device_tensors_take_the_current_stream_each_time(monkeypatch):
    streams = iter([11, 12, 13])
    module = SimpleNamespace(
        current_stream=lambda index: SimpleNamespace(
            **dict.fromkeys(("cuda_stream", "npu_stream"), 100 * index + next(streams))
        )
    )
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(Tensor=torch.Tensor, cuda=module, npu=module)
    )
    places = [("cuda", 1), ("ascend", 2), ("ascend", 2)]
    found = [_place(torch.ones(1), SimpleNamespace(device=place))[2] for place in places]
    assert found == [111, 212, 213]


def test_a_missing_device_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises((RuntimeError, ValueError), match="expected CANN"):
        mc._core.make_context("ascend", 0, 0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b = (torch.randn(512, 512, device="cuda", dtype=torch.bfloat16) for _ in range(2))
        c = a @ b
        report = mc.verify(mc.mm(a, mc.prepare_mm(b)), c)
        assert (report.ok, report.backend) == (True, "cuda")
        c[3, 4] += 100
        assert [x.index for x in mc.verify(mc.mm(a, b), c).findings] == [(3, 4)]
