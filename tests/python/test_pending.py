"""The checks that do not wait, and checks of a share of the rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import matcheck as mc
import matcheck.torch


@pytest.fixture
def product():
    random = np.random.default_rng(3)
    a, b = (random.standard_normal(shape, np.float32) for shape in ((20, 64), (64, 90)))
    return mc.mm(a, mc.prepare_mm(b)), a @ b


def test_a_queued_check_outlives_its_tensors(product):
    operation, c = product
    right = mc.enqueue_verify(operation, c)
    c[7, 5] += 3
    wrong = mc.enqueue_verify(operation, c, groups=8)
    assert mc.collect(wrong, operation, c).findings[0].index == (7, 5)
    c[:] = np.nan
    assert mc.collect(right)
    assert mc.collect(wrong).findings[0].index == (7, 5)


def test_a_queued_comparison(product):
    _, c = product
    assert mc.collect(mc.enqueue_compare(c, c))
    pending = mc.enqueue_compare(c, 2 * c, tol=0.1)
    assert mc.collect(pending).mismatch == "overall"
    assert mc.collect(pending, c, 2 * c).worst_element is not None


def test_misuse_is_refused(product):
    operation, c = product
    with pytest.raises(ValueError, match="wrong shape"):
        mc.enqueue_verify(operation, c.T)
    with pytest.raises(TypeError, match="diagnose"):
        mc.enqueue_verify(operation, c, diagnose=True)
    pending = mc.enqueue_verify(operation, c)
    with pytest.raises(TypeError, match="both or none"):
        mc.collect(pending, operation)
    with pytest.raises(TypeError, match="another kind"):
        mc.collect(pending, c, c)
    with pytest.raises(TypeError, match="queued check"):
        mc.collect(c)
    with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="another thread"):
        pool.submit(mc.collect, pending).result()


def test_consecutive_seeds_take_all_rows(product):
    operation, c = product
    assert mc.verify(operation, c).checked_share == 1
    assert "10% of its rows" in str(mc.verify(operation, c, row_share=0.1))
    c[:, 5] += 3
    reports = [mc.verify(operation, c, row_share=0.1, seed=seed) for seed in range(10)]
    assert {report.checked_share for report in reports} == {0.1}
    assert sorted(x.index[0] for report in reports for x in report.findings) == list(range(20))
    with pytest.raises(ValueError, match="row_share"):
        mc.verify(operation, c, row_share=0)


def test_a_watch_rotates_its_rows_and_shows_their_share():
    layer = torch.nn.Linear(48, 96)

    def spoil(_module, _input, output):
        output.detach()[11, 2] += 5

    with matcheck.torch.watch(layer, quiet=True, row_share=0.25) as watched:
        layer.register_forward_hook(spoil, prepend=True)
        for _ in range(4):
            layer(torch.randn(16, 48))
    assert [x.report.findings[0].index for x in watched.failures] == [(11, 2)]
    assert watched.counters["Linear"].checked_share == 0.25
    assert "25.0%" in str(watched)
