import numpy as np
import pytest
import torch

import matcheck as mc

REGIONS = [(1, 2, 3), -1, np.s_[:, 1:3, ::2], np.s_[..., -2], np.s_[1, ..., 1:99], ..., ()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("region", REGIONS)
def test_a_region_is_what_indexing_takes(region, dtype):
    x = torch.arange(60).reshape(5, 4, 3).to(dtype).permute(2, 1, 0)
    expected = x.clone()
    mc.fault.add(x, region, 3)
    mc.fault.scale(x, region, -2)
    expected[region] = (expected[region] + 3) * -2
    assert torch.equal(x, expected)
    mc.fault.fill(x, region, 7)
    expected[region] = 7
    assert torch.equal(x, expected)


def test_slices_may_descend_and_a_lone_index_has_no_step():
    x = np.arange(24.0).reshape(4, 6)
    expected = x.copy()
    mc.fault.add(x, np.s_[::-2, 4:0:-3], 100)
    expected[::-2, 4:0:-3] += 100
    for one, other in (np.s_[0, 2::-1], np.s_[3, :2:-1]), (np.s_[1], np.s_[2::5]):
        mc.fault.swap(x, one, other)
        expected[one], expected[other] = expected[other].copy(), expected[one].copy()
    assert np.array_equal(x, expected)


def test_a_check_finds_what_was_planted(product):
    a, b, c = product
    mc.fault.flip_bit(c, (3, 7), 27)
    diagnosis = mc.verify(mc.mm(a, b), c, diagnose=True).diagnosis
    assert (diagnosis.first, diagnosis.bit) == ((3, 7), 27)
    expected = c[[*range(4), *range(8, 12), *range(4, 8), *range(12, 40)]]
    mc.fault.swap(c, np.s_[4:8], np.s_[8:12])
    assert np.array_equal(c, expected)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (lambda x: mc.fault.fill(x, (4, 0), 1), "does not fit"),
        (lambda x: mc.fault.fill(x, -5, 1), "does not fit"),
        (lambda x: mc.fault.fill(x, np.s_[2:2], 1), "does not fit"),
        (lambda x: mc.fault.fill(x, (0, 0, 0), 1), "3 axes"),
        (lambda x: mc.fault.fill(x, [0, 1], 1), "integers and slices"),
        (lambda x: mc.fault.fill(x, True, 1), "integers and slices"),
        (lambda x: mc.fault.fill(x, torch.tensor([True]), 1), "integers and slices"),
        (lambda x: mc.fault.fill(x, x > 3, 1), "integers and slices"),
        (lambda x: mc.fault.swap(x, np.s_[:2], np.s_[:1:-1]), "other has counts"),
        (lambda x: mc.fault.flip_bit(x, 0, 32), "bit is 32"),
        (lambda x: mc.fault.swap(x, np.s_[:2], np.s_[1:3]), "overlap"),
        (lambda x: mc.fault.swap(x, 0, np.s_[1:3]), "other has counts"),
        (lambda x: mc.fault.fill(np.broadcast_to(x, x.shape), 0, 1), "in place"),
        (lambda x: mc.fault.fill(x.view(">f4"), 0, 1), "in place"),
        (lambda x: mc.fault.fill(x[0, 0], (), 1), "in place"),
        (lambda x: mc.fault.fill(torch.from_numpy(x)._neg_view(), 0, 1), "in place"),
    ],
)
def test_an_error_writes_nothing(plant, message):
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    with pytest.raises((TypeError, ValueError), match=message):
        plant(x)
    assert np.array_equal(x.ravel(), np.arange(16))
