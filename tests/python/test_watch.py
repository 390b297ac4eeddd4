import copy
import gc
import json
import re
import weakref

import pytest
import torch
from torch import nn
from watching import watch

import matcheck.torch
from matcheck.torch._device_queue import DeviceQueue


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(48, 96), nn.ReLU(inplace=True), nn.Linear(96, 40, bias=False))


@pytest.fixture
def x():
    return torch.randn(3, 5, 48)


def spoil(module):
    def hook(_module, _input, output):
        output.detach()[0, 1, 2] += 5

    return module.register_forward_hook(hook, prepend=True)


def test_outputs_are_unchanged_and_a_table_is_printed(model, x, capsys):
    expected = model(x)
    with matcheck.torch.watch(model) as watched:
        assert torch.equal(model(x), expected)
        model[0](input=x)
    model(x)
    assert watched.ok
    assert {name: layer.checked for name, layer in watched.counters.items()} == {"0": 2, "2": 1}
    (summary,) = capsys.readouterr().out.splitlines()
    assert re.fullmatch(
        r"matcheck: ok, coverage 100.0%, 3 of 3 calls checked, \S+ s spent", summary
    )
    rows = [line.split()[:3] for line in watched.table(all_layers=True).splitlines()[1:]]
    assert rows == [["layer", "checked", "skipped"], ["0", "2", "0"], ["2", "1", "0"]]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_faults_are_attributed(model, x):
    with watch(model) as watched:
        with spoil(model[2]):
            model(x)
        model[0].weight.data[3, 4] += 1
        model(x)
    first, second = watched.failures
    assert (first.layer, first.culprit) == ("2", "computation")
    assert first.report.findings[0].index == (0, 1, 2)
    assert (second.layer, second.culprit) == ("0", "weights")
    assert not watched.ok


def test_a_handler_can_stop_the_model(model, x):
    def stop(failure):
        raise RuntimeError(failure.layer)

    with pytest.raises(RuntimeError, match="2"), watch(model, on_failure=stop), spoil(model[2]):
        model(x)


def by_hand(model):
    for parameter in model.parameters():
        parameter.data -= parameter.grad


@pytest.mark.parametrize(
    "change",
    [
        lambda model: torch.optim.SGD(model.parameters(), lr=1).step(),
        lambda model: torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step(),
        by_hand,
    ],
)
def test_training_is_no_corruption(model, x, change):
    with watch(model) as watched:
        for _ in range(3):
            model(x).square().mean().backward()
            change(model)
        model(x)
        assert watched.ok
        model[0].weight.data[0, 0] += 1
        model(x)
    assert [failure.culprit for failure in watched.failures] == ["weights"]


def test_replaced_weights_are_let_go(model, x):
    with watch(model) as watched:
        first = weakref.ref(model[0].weight)
        for _ in range(5):
            model[0].weight = nn.Parameter(torch.randn(96, 48))
            model[2].weight.data = torch.randn(40, 96)
            model(x).sum().backward()
        gc.collect()
        assert first() is None
        assert len(model[2].weight._backward_hooks) == 1
    assert watched.ok
    assert not model[2].weight._backward_hooks


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_deliberate_changes_are_no_corruption(model, x, mode):
    with mode():
        model = copy.deepcopy(model)
        with watch(model) as watched:
            for assign in (False, True):
                state = {name: torch.randn_like(p) for name, p in model.state_dict().items()}
                model.load_state_dict(state, assign=assign)
                model(x)
            model[0].weight.data.mul_(2)
            watched.forget_weights()
            model(x)
            model.bfloat16()(x.bfloat16())
    assert watched.ok
    assert watched.counters["0"].checked == 4


def test_other_hooks_autocast_and_precision_settings_raise_no_alarm(model, x):
    model[0].register_forward_hook(lambda _module, _input, output: output * 2)
    with watch(model) as watched:
        with torch.autocast("cpu", torch.bfloat16):
            model(x)
        torch.set_float32_matmul_precision("medium")
        try:
            model(x)
        finally:
            torch.set_float32_matmul_precision("highest")
        model(x[:0])
    assert watched.ok


class Adapted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x @ self.weight.T.flip(0)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_layers_with_a_forward_of_their_own(x, mode):
    model = nn.Sequential(
        Adapted(48, 48),
        nn.utils.parametrizations.weight_norm(nn.Linear(48, 48)),
        nn.TransformerEncoderLayer(48, 4, 64, batch_first=True),
        nn.LazyLinear(8),
    ).eval()
    with watch(model) as watched, mode():
        model(x)
    checked = {name: layer.checked for name, layer in watched.counters.items()}
    assert watched.ok, watched
    assert checked.pop("2.self_attn") >= 2
    assert checked == {"0": 2, "1": 1, "2.linear1": 1, "2.linear2": 1, "3": 1}
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_wrong_product_inside_such_a_layer_is_found(x):
    class Faulty(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            output = func(*args, **(kwargs or {}))
            return output + 1 if func is torch.ops.aten.mm.default else output

    model = Adapted(48, 48)
    with watch(model) as watched, Faulty():
        model(x)
    assert [failure.layer for failure in watched.failures] == ["Adapted"]


def test_what_cannot_be_checked_is_counted_and_names_stay_text():
    name = 'a"\x1b[2J\n'
    model = nn.ModuleDict({name: nn.Linear(4, 4)})
    with watch(model) as watched:
        model[name](torch.ones([1] * 8 + [4]))
    assert not watched.ok
    (layer,) = json.loads(watched.to_json())["layers"]
    assert (layer["name"], layer["checked"], layer["errors"]) == (name, 0, 1)
    assert "rank" in str(watched)
    assert "\x1b" not in str(watched)


def test_sampling(model, x):
    with watch(model, rate=0.25) as watched:
        for _ in range(400):
            model(x)
    layer = watched.counters["0"]
    assert layer.checked + layer.skipped == 400
    assert 70 < layer.checked < 130


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize(
    ("options", "checked"), [({"rate": 0}, 0), ({"rate": 0.3}, 13), ({"overhead_budget": 1e-9}, 1)]
)
def test_sampling_leaves_the_coverage_and_the_count_of_calls(model, x, mode, options, checked):
    with watch(model, **options) as watched, mode():
        for _ in range(40):
            model(x)
    assert {(x.checked, x.skipped) for x in watched.counters.values()} == {(checked, 40 - checked)}
    assert (watched.ok, watched.coverage) == (checked > 0, 1)
    assert f"{2 * checked} of 80 calls checked" in str(watched)


@pytest.mark.parametrize(
    ("outputs", "dtype", "options", "groups"),
    [
        (576, torch.float32, {}, 1),
        (4096, torch.float32, {}, 8),
        (576, torch.bfloat16, {}, 8),
        (576, torch.float32, {"groups": 16}, 16),
    ],
)
def test_a_narrow_layer_has_as_few_checksums_as_keep_it_sharp(outputs, dtype, options, groups):
    layer = nn.Linear(576, outputs, dtype=dtype)
    size = 0.002 if dtype == torch.float32 else 1

    def plant(_, __, y):
        y[0, 5] += size * y.square().mean().sqrt()

    with watch(layer, **options) as watched, torch.no_grad():
        layer.register_forward_hook(plant, prepend=True)
        for _ in range(20):
            layer(torch.randn(1, 576, dtype=dtype))
    assert [failure.report.groups for failure in watched.failures] == [groups] * 20


def test_probes_take_turns(model, x):
    with watch(model, probes=3, seed=7) as watched, torch.no_grad():
        model[2].weight.data[0, 0] += 1
        for _ in range(6):
            model(x)
    assert {failure.report.seed for failure in watched.failures} == {7, 8, 9}


def test_the_table_lists_only_trouble_and_gives_reasons(model, x):
    with watch(model) as watched:
        model[2](torch.full((1, 96), torch.nan))
    summary, header, row, reason = str(watched).splitlines()
    assert summary.startswith("matcheck: inconclusive, coverage 100.0%")
    assert (header.split()[0], row.split()[:5]) == ("layer", ["2", "1", "0", "0", "1"])
    assert reason.startswith("2: inconclusive: ")
    assert "finite" in reason or "NaN" in reason


def test_a_long_table_is_cut_short():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(50)))
    with watch(model) as watched:
        model(torch.full((1, 4), torch.nan))
    assert "and 30 more layers in trouble" in str(watched)
    assert len(str(watched).splitlines()) < 26 < 50 < len(watched.table(True).splitlines())


def test_layers_on_a_device_are_queued(model, x, monkeypatch):
    """A Monitor checks what is queued on the CPU at once, so this shows only the way there."""
    queued = []
    monkeypatch.setattr(DeviceQueue, "takes", lambda _, product: queued.append(product) or True)
    with watch(model) as watched:
        model(x)
        assert not queued
        with torch.no_grad():
            model(x)
            model[2].weight.data[0, 0] += 1
            model(x)
    assert (len(queued), watched.counters["0"].checked) == (4, 3)
    assert [(x.layer, x.culprit) for x in watched.failures] == [("2", "weights")]


def test_bad_calls(model):
    with pytest.raises(ValueError, match="rate"):
        watch(model, rate=2)
    with pytest.raises(TypeError, match="Module"):
        watch(len)
    with pytest.raises(ValueError, match="no linear layer"), watch(nn.ReLU()):
        pass
