"""Calls of PyTorch's functions that C++ serves alone, once it knows their weights."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from watching import Faulty, watch

from matcheck import _core
from matcheck.torch import _shortcuts

pytestmark = pytest.mark.skipif(not _shortcuts.EXIST, reason="this PyTorch has no shortcuts")


class Layer(nn.Linear):
    def __init__(self, function):
        super().__init__(32, 32)
        self.function = function

    def forward(self, x):
        return self.function(x, self.weight, self.bias)


def addmm(x, weight, bias, **options):
    return torch.addmm(bias, x, weight, **options)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(16, 16)
        self.cache = torch.randn(2, 1, 2, 9, 8)

    def forward(self, x, *args, **options):
        query = self.query(x).view(1, 2, 1, 8)
        return F.scaled_dot_product_attention(query, *self.cache, *args, **options)


class Tagged(torch.Tensor):
    pass


class Recording(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.functions = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.functions.append(func)
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("function", [F.linear, addmm])
def test_a_known_call_is_checked(function):
    model, x = Layer(function), torch.randn(4, 32)
    expected = model(x)
    with watch(model) as watched:
        model(x)
        taken = _core.shortcuts_taken()
        assert torch.equal(model(x), expected)
        assert _core.shortcuts_taken() == taken + 1
        assert watched.ok
        with Faulty("addmm"):
            model(x)
        model.weight.data[3] += 1
        model(x)
    assert [failure.culprit for failure in watched.failures] == ["computation", "weights"]


@pytest.mark.parametrize(
    ("usual", "unusual"),
    [
        (F.linear, lambda x, w, b: F.linear(x, w)),
        (F.linear, lambda x, w, b: F.linear(x, w, None)),
        (F.linear, lambda x, w, b: F.linear(x, w, bias=b)),
        (F.linear, lambda x, w, b: F.linear(x, w, b[0])),
        (F.linear, lambda x, w, b: F.linear(x, w, torch._neg_view(b.data))),
        (F.linear, lambda x, w, b: F.linear(x, torch._neg_view(w.data), b)),
        (F.linear, lambda x, w, b: F.linear(x, w.T, b)),
        (F.linear, lambda x, w, b: F.linear(x.as_subclass(Tagged), w, b)),
        (addmm, lambda x, w, b: addmm(x, w, b, alpha=2, beta=3)),
        (addmm, lambda x, w, b: addmm(x, w, b, out=torch.empty(4, 32))),
        (addmm, lambda x, w, b: addmm(x, w, x)),
        (addmm, lambda x, w, b: addmm(x, w, b[:1])),
    ],
)
def test_unusual_arguments_change_nothing(usual, unusual):
    model, x = Layer(unusual), torch.randn(4, 32)
    expected = model(x)
    with watch(model) as watched:
        model.function = usual
        model(x), model(x)
        model.function = unusual
        result = model(x)
    assert type(result) is type(expected)
    assert torch.equal(result, expected)
    assert watched.ok, watched
    assert watched.counters["Layer"].checked == 3


@pytest.mark.parametrize("function", [F.linear, addmm])
def test_errors_are_pytorchs_own(function):
    model, x = Layer(function), torch.randn(4, 32)
    with watch(model) as watched:
        model(x)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(x[:, :5])
        with pytest.raises(TypeError, match="Tensor"):
            model(None)
        for broken in (F.linear, torch.addmm, F.scaled_dot_product_attention):
            with pytest.raises(TypeError):
                broken(x)
        model(x)
    assert watched.counters["Layer"].checked == 2


def test_the_functions_keep_their_identity():
    model, x = Decoder(), torch.randn(1, 16)
    names = {F.linear: "linear", F.scaled_dot_product_attention: "attention"}
    with watch(model):
        for _ in range(3):
            model(x)
        with Recording() as mode:
            model(x)
        assert [names[f] for f in mode.functions if f in names] == ["linear", "attention"]
    taken = _core.shortcuts_taken()
    model(x)
    assert _core.shortcuts_taken() == taken


@pytest.mark.parametrize(
    "options", [{}, {"attn_mask": torch.zeros(1, 9), "dropout_p": 0.0, "scale": 0.5}]
)
def test_attention_that_is_passed_over_is_counted_and_has_its_turn(options):
    model, x = Decoder(), torch.randn(1, 16)
    expected = model(x, **options)
    with watch(model) as watched:
        assert all(torch.equal(model(x, **options), expected) for _ in range(66))
    layer = watched.counters["Decoder"]
    assert (layer.checked, layer.skipped, layer.multiply_adds) == (3, 63, 66 * 2 * 9 * 16)


@pytest.mark.parametrize(("args", "options"), [((None, 0.5), {}), ((), {"dropout_p": 0.5})])
def test_attention_with_dropout_has_its_products_checked(args, options):
    model, x = Decoder(), torch.randn(1, 16)
    with watch(model) as watched:
        for _ in range(4):
            model(x)
        model(x, *args, **options)
    layer = watched.counters["Decoder"]
    assert (layer.checked, layer.skipped) == (4, 2)


class PackedDecoder(Decoder):
    """Both heads share their keys, and go in as the queries of one."""

    def forward(self, x):
        query = self.query(x).view(1, 1, -1, 8)
        return F.scaled_dot_product_attention(query, *self.cache[:, :, :1])


@pytest.mark.parametrize(("tokens", "checked"), [(1, 4), (3, 66)])
def test_heads_that_are_packed_as_queries_take_turns_in_decoding(tokens, checked):
    model, x = PackedDecoder(), torch.randn(1, tokens, 16)
    with watch(model) as watched:
        for _ in range(66):
            model(x)
    layer = watched.counters["PackedDecoder"]
    assert (layer.checked, layer.multiply_adds) == (checked, 66 * tokens * 2 * 9 * 16)


def test_skipped_steps_lower_the_share_of_attention():
    model, x = PackedDecoder(), torch.randn(1, 3, 16)
    with watch(model, rate=0.25) as watched:
        for _ in range(40):
            model(x)
    share = watched.counters["PackedDecoder"].checked / 40
    assert 0.2 <= share <= 0.3
    assert f"{share:.1%} of attention's rows recomputed" in str(watched)


def test_the_table_gives_changed_weights_no_finite_margin():
    model, x = Layer(F.linear), torch.randn(4, 32)
    with watch(model) as watched:
        model(x)
        model.weight.data[3] += 1
        model(x)
    assert watched.table().splitlines()[2].endswith(" -inf")
