from collections import OrderedDict

import numpy as np
import pytest
import torch

import matcheck as mc

pytestmark = pytest.mark.filterwarnings("error:matcheck")

X = torch.linspace(1, 2, 12).reshape(3, 4)
WITH_NAN = X.where(X < 1.9, torch.nan)
NAN = float("nan")


def holds(assertion, *pair, **keywords):
    try:
        assertion(*pair, **keywords)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    ("actual", "expected", "keywords", "is_close"),
    [
        ((X, [X, None]), [X, (X, None)], {}, True),
        ((X, X), (X, X + 1), {}, False),
        ((X, X), (X,), {}, False),
        (OrderedDict(a=X, b={"c": 1}), {"b": {"c": 1}, "a": X}, {}, True),
        ({"a": X, "b": X}, {"a": X}, {}, False),
        ({"a": X}, {"a": X, "b": X}, {}, False),
        ((), [], {}, True),
        (0.1 + 0.2, 0.3, {}, True),
        (1 + 1e-8, 1.0, {}, True),
        (1 + 1e-6, 1.0, {}, False),
        (1.01, 1.0, {"rtol": 0.1, "atol": 0}, True),
        (2**62 + 1, 2**62, {}, False),
        (True, False, {}, False),
        (1 + 2j, 1 + 2j, {}, True),
        (1, 1.0, {"check_dtype": False}, True),
        (np.float32(1), np.float32(1), {}, True),
        (NAN, NAN, {}, False),
        (NAN, NAN, {"equal_nan": True}, True),
        (NAN, 0.0, {"equal_nan": True}, False),
        (WITH_NAN, WITH_NAN, {}, False),
        (WITH_NAN, WITH_NAN, {"equal_nan": True}, True),
        (WITH_NAN.bfloat16(), WITH_NAN.bfloat16(), {"equal_nan": True}, True),
        (WITH_NAN, X, {"equal_nan": True}, False),
        (X, WITH_NAN, {"equal_nan": True}, False),
        (WITH_NAN + 1, WITH_NAN, {"equal_nan": True}, False),
        (X, X.double(), {}, False),
        (X, X.double(), {"check_dtype": False}, True),
        (X, X.bfloat16(), {"check_dtype": False}, True),
        (X + 0.1, X.bfloat16(), {"check_dtype": False}, False),
        (X, X.bfloat16(), {"check_dtype": False, "rtol": 1e-4, "atol": 0}, False),
        (X.half(), X.bfloat16(), {"check_dtype": False}, True),
        (X.long(), X.int(), {"check_dtype": False}, True),
        (X, X.int(), {"check_dtype": False}, False),
        (X, X.cfloat(), {"check_dtype": False}, True),
        (X, X * (1 + 1j), {"check_dtype": False}, False),
        (WITH_NAN.double(), WITH_NAN, {"check_dtype": False, "equal_nan": True}, True),
        (X.T.contiguous().T, X, {}, True),
        (X.T.contiguous().T, X, {"check_stride": True}, False),
        (X.to_sparse(), X.to_sparse(), {}, True),
        (X.to_sparse(), X, {}, False),
        (X.to_sparse(), X, {"check_layout": False}, True),
        (X.to("meta"), X, {}, False),
        (torch.nn.Parameter(X), X, {"check_device": False}, True),
        (X.to_sparse(), X.to_sparse(), {"check_stride": True}, True),
        (np.float32(1), np.float64(1), {}, True),
        (np.int32(1), np.int64(2), {}, False),
        (2**63 + 1, 2**63 + 1, {}, True),
        (2**63 + 1, 2**63, {}, False),
        (X.to(torch.uint16), X.to(torch.uint16), {"rtol": None, "atol": None}, True),
        (X.to(torch.uint32), (X + 1).to(torch.uint32), {}, False),
        (X.to(torch.uint32), X.to(torch.uint64), {}, False),
        (X.to(torch.uint16), X.floor(), {"check_dtype": False, "check_device": False}, True),
        (X.to(torch.uint16), X, {"check_dtype": False}, False),
        (X.to(torch.float8_e8m0fnu), X.to(torch.float8_e8m0fnu), {}, True),
        (X.to(torch.float8_e8m0fnu), (2 * X).to(torch.float8_e8m0fnu), {}, False),
        (X * 1e5, (X * 1e5).half(), {"check_dtype": False}, False),
    ],
)
def test_assert_close_agrees_with_pytorchs(actual, expected, keywords, is_close):
    assert holds(torch.testing.assert_close, actual, expected, **keywords) == is_close
    assert holds(mc.assert_close, actual, expected, **keywords) == is_close


def test_a_number_is_compared_with_a_tensor_in_its_precision():
    mc.assert_close(actual=torch.tensor(0.1), expected=0.1)
    mc.assert_close(output=3, reference=torch.tensor(3.0))
    assert not holds(mc.assert_close, torch.tensor(0.1), 0.1001)
    assert not holds(mc.assert_close, torch.tensor(3), 3.5)
    assert not holds(mc.assert_close, 0.0, 1e-15)
    assert not holds(mc.assert_close, None, X)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_tensors_are_compared_part_by_part():
    x, y = (torch.nested.nested_tensor([X, X[:2] + i]) for i in (0, 1))
    mc.assert_close(x, x.clone())
    with pytest.raises(AssertionError, match=r"^item \[1\]: fail"):
        mc.assert_close(x, y)


def test_the_message_names_the_item_unless_msg_replaces_it():
    pair = {"grads": (X, X)}, {"grads": (X, X + 1)}
    with pytest.raises(AssertionError, match=r"^item \['grads'\]\[1\]: fail: compare f32"):
        mc.assert_close(*pair)
    with pytest.raises(AssertionError, match=r"^step 3$"):
        mc.assert_close(*pair, msg="step 3")
    with pytest.raises(AssertionError, match=r"^step 3: item"):
        mc.assert_close(*pair, msg=lambda text: f"step 3: {text}")


def test_what_cannot_be_compared_raises():
    with pytest.raises(TypeError, match=r"item \[0\]: output is a str"):
        mc.assert_close(["a"], ["a"])
    with pytest.raises(TypeError, match="output is a list"):
        mc.assert_close([X], X)
    with pytest.raises(TypeError, match="allow_subclasses"):
        mc.assert_close(torch.nn.Parameter(X), X, allow_subclasses=False)
    with pytest.raises(TypeError, match="reference and expected"):
        mc.assert_close(X)
    with pytest.raises(TypeError, match="rtoll"):
        mc.assert_close(X, X, rtoll=1)


def test_the_first_line_names_the_cause(product):
    a, b, c = product
    with pytest.raises(AssertionError, match=r"(?s)^cause: a missing bias.*fail: addmm"):
        mc.assert_verified(mc.addmm(b[0], a, b), c)
    with pytest.raises(AssertionError, match=r"^fail: addmm"):
        mc.assert_verified(mc.addmm(b[0], a, b), c, diagnose=False)


def test_the_first_line_names_the_cause_in_attention():
    q, k, v = torch.randn(3, 1, 2, 8, 16, generator=torch.Generator().manual_seed(1))
    output = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=1)
    with pytest.raises(AssertionError, match=r"(?s)^cause: a wrong scale.*fail: attention"):
        mc.assert_verified(mc.attention(q, k, v), output)


@pytest.mark.parametrize(
    ("a", "reason"),
    [
        (torch.ones(8, 64), "is constant"),
        (torch.ones(8, 64) + 1e-6 * torch.rand(8, 64), "is constant"),
        (torch.eye(64), "is symmetric"),
        (torch.rand(3, 64).diag_embed(), "is symmetric"),
        ((torch.arange(512.0) % 7).reshape(8, 64), "is the same by rows as by columns"),
    ],
)
def test_operands_that_hide_a_transposition_warn(a, reason):
    b = torch.randn(64, 16)
    with pytest.warns(UserWarning, match=f"a {reason}, which is too regular") as caught:
        mc.assert_verified(mc.matmul(a, b), a @ b)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=f"b {reason}, which"):
        mc.assert_verified(mc.matmul(b.T, a.mT), b.T @ a.mT)


def test_other_operations_warn_too():
    x, ones = torch.randn(1, 2, 6, 6), torch.ones(1, 2, 6, 6)
    with pytest.warns(UserWarning, match="value is constant"):
        mc.assert_verified(mc.attention(x, x, ones), ones.clone())
    with pytest.warns(UserWarning, match="weight is constant"):
        mc.assert_verified(mc.convolution(x, ones), torch.conv2d(x, ones))
    with pytest.warns(UserWarning, match="b is constant"):
        mc.assert_verified(mc.matmul(x, mc.quantized(ones.to(torch.int8), 0.5)), x @ ones / 2)


def test_operands_that_would_show_a_transposition_do_not_warn():
    nearly = torch.eye(64)
    nearly[63, 20] = 1
    b = torch.randn(64, 16)
    for a in (torch.randn(64, 64), nearly, torch.ones(1, 64), torch.eye(8, 64), torch.ones(0, 64)):
        mc.assert_verified(mc.mm(a, b), a @ b)
