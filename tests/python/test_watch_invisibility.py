"""A watch changes nothing, and PyTorch's other tools work inside it."""

import copy
import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from watching import Calls, Faulty, counted_work, damage, watch


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(6, 6, 3, padding=1)
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32, bias=False)

    def forward(self, x):
        heads = self.up(self.conv(x)).relu().unflatten(-1, (2, 32)).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return self.down(mixed.transpose(1, 2).flatten(2))


BLOCK_WORK = 3 * 6 * (32 * 18 + 2 * 32 * 64 + 2 * 6 * 64)


@pytest.fixture
def model():
    return Block()


@pytest.fixture
def x():
    return torch.randn(3, 6, 32)


def saved(model):
    file = io.BytesIO()
    torch.save(model, file)
    return file.getvalue()


def test_copies_and_files_hold_nothing_of_it(model, x):
    methods = dict(vars(nn.Module))
    with watch(model) as watched:
        model(x)
        with model.up.register_forward_hook(lambda *_: None, prepend=True):
            model(x)
        work = counted_work(watched)
        average = torch.optim.swa_utils.AveragedModel(model)
        average.update_parameters(model)
        file = saved(model)
        copies = [copy.deepcopy(model), average, torch.load(io.BytesIO(file), weights_only=False)]
        outputs = [each(x) for each in copies]
        outputs[0].sum().backward()
        assert counted_work(watched) == work
    assert watched.ok
    assert b"matcheck" not in file
    assert all(torch.equal(output, model(x)) for output in outputs)
    for module in nn.ModuleList([model, *copies]).modules():
        for hooks in (module._forward_hooks, module._forward_pre_hooks):
            assert not hooks
            assert not vars(hooks)
    assert dict(vars(nn.Module)) == methods


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("has_mode", [False, True])
def test_a_padded_encoder_keeps_its_fused_kernel_and_is_checked(has_mode):
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, activation="gelu")
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(3, 9, 32)
    padding = torch.arange(9) >= torch.tensor([[9], [4], [6]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        with watch(model) as watched, Faulty("mm" * has_mode):
            output = model(x, src_key_padding_mask=padding)
    assert not expected[padding].any()
    assert torch.equal(output, expected) != has_mode
    assert watched.coverage == 1, watched
    assert all(layer.checked for layer in watched.counters.values())
    assert {x.layer for x in watched.failures} == {
        f"layers.{n}.self_attn" for n in (0, 1) if has_mode
    }


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_masked_multihead_attention(mode, need_weights, dtype):
    model = nn.MultiheadAttention(32, 4, batch_first=True, dtype=dtype).eval()
    x, memory = torch.randn(2, 3, 9, 32, dtype=dtype)
    masks = {
        "attn_mask": torch.ones(9, 9, dtype=torch.bool).triu(1),
        "key_padding_mask": torch.arange(9) >= torch.tensor([[9], [4], [6]]),
    }
    for keys in (x, memory):
        with mode():
            expected, _ = model(x, keys, keys, need_weights=need_weights, **masks)
            with watch(model) as watched:
                output, _ = model(x, keys, keys, need_weights=need_weights, **masks)
        assert torch.equal(output, expected)
        assert (watched.ok, watched.coverage) == (True, 1), watched
        assert counted_work(watched) == 27 * 32 * (4 * 32 + 2 * 9)


def test_other_threads_are_watched(model, x):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(threading.Barrier(2).wait, [10, 10]))
        with watch(model) as watched:
            list(pool.map(torch.no_grad()(model), [x] * 20))
            started = threading.Thread(target=model.up, args=[x])
            started.start()
            started.join()
        list(pool.map(model, [x] * 4))
    assert watched.ok
    assert (watched.counters["up"].checked, watched.counters["conv"].checked) == (21, 20)


def test_watches_nest_and_end_in_any_order(model, x):
    whole, part = watch(model, rate=0.5), watch(model.up)
    with torch.no_grad():
        whole.__enter__()
        with part:
            model(x), model(x)
            whole.__exit__()
            model(x)
        model(x)
    assert (part.counters["Linear"].checked, len(part.counters)) == (3, 1)
    assert (whole.counters["up"].checked, whole.counters["up"].skipped) == (1, 1)


def test_an_exception_leaves_it_watching(model, x):
    with watch(model) as watched, torch.no_grad():
        model(x)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="cannot be multiplied"):
                model.up(x[..., :5])
        model(x)
    assert (watched.ok, counted_work(watched)) == (True, 2 * BLOCK_WORK)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_unusual_calls_of_a_known_layer(dtype):
    model, x = nn.Sequential(nn.Linear(32, 16, dtype=dtype)), torch.randn(4, 32, dtype=dtype)

    def under(context):
        with context:
            return model(x)

    def scripted():
        return torch.jit.script(model)(x)

    calls = [
        lambda: model(x[0]),
        lambda: model(x[:0]),
        lambda: model(x[:1].expand(3, 2, 32)),
        lambda: model(x.repeat(2000, 1)),
        lambda: model(x.T.contiguous().T),
        lambda: model(torch._neg_view(x)),
        lambda: model(x.to_sparse()),
        lambda: model(torch.nested.as_nested_tensor([x, x[:2]])).to_padded_tensor(0),
        lambda: model[0](input=x),
        lambda: torch.vmap(model)(x),
        lambda: torch.func.functionalize(model)(x),
        lambda: torch.jit.trace(model, x)(x * 2),
        lambda: torch.fx.symbolic_trace(model)(x),
        lambda: torch.func.functional_call(model, {"0.weight": x.repeat(4, 1)}, x),
        lambda: under(torch.autocast("cpu", torch.float16)),
        lambda: under(torch.device("cpu")),
        lambda: under(model[0].register_forward_pre_hook(lambda _, args: args[0] * 2)),
        lambda: under(nn.modules.module.register_module_forward_hook(lambda m, x, y: y * 2)),
        lambda: under(mock.patch.object(model[0], "forward", torch.tanh)),
        lambda: under(mock.patch.object(nn.Linear, "forward", lambda _, x: x.tanh())),
        lambda: under(mock.patch.object(nn.functional, "linear", lambda x, *_: x.tanh())),
        scripted,
    ]
    with torch.no_grad():
        expected = [call() for call in calls]
        with watch(model) as watched:
            for call, result in zip(calls, expected, strict=True):
                model(x), model(x)
                assert torch.equal(call(), result), calls.index(call)
    assert watched.ok, watched


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_urgent", [False, True])
def test_small_calls_are_judged_as_they_were(mode, is_urgent):
    """Their checks may wait, while the model goes on to overwrite their tensors."""
    layers = [(nn.Linear(512, 512), nn.ReLU(inplace=True)) for _ in range(80)]
    model, x, seen = nn.Sequential(*sum(layers, ())), torch.randn(1, 512), []
    model[-1].register_forward_hook(lambda *_: seen.append("end"))
    with watch(model, on_failure=seen.append if is_urgent else None) as watched, mode():
        model(x), model(x)
        assert watched.ok
        model[150].weight.data[0] += 1
        model(x)
        assert [failure.layer for failure in watched._failures] == ["150"]
    assert {layer.checked for layer in watched.counters.values()} == {3}
    assert seen == ["end", "end", *watched.failures * is_urgent, "end"]


def test_weights_that_change_within_a_call_raise_no_alarm():
    layer = nn.Linear(64, 64, dtype=torch.bfloat16)
    model, x = nn.Sequential(layer, nn.Identity()), torch.randn(1, 64, dtype=torch.bfloat16)
    with watch(model) as watched, torch.no_grad():
        model(x)
        model[1].register_forward_pre_hook(lambda *_: layer.weight.neg_()[0])
        model(x), model(x)
    assert watched.ok, watched


def test_a_layer_that_is_added_or_replaced_is_watched(x):
    model = nn.Sequential(nn.Linear(32, 32))
    with watch(model) as watched, torch.no_grad():
        model(x)
        model.append(nn.Linear(32, 8))
        model[0].weight = nn.Parameter(torch.randn(32, 32))
        model(x), model(x)
        assert watched.ok
        for layer in model:
            layer.weight.data[0, 0] += 1
        model(x)
    assert [(x.layer, x.culprit) for x in watched.failures] == [("0", "weights"), ("1", "weights")]


def test_function_transforms_and_scripts(model, x):
    traced = torch.jit.trace(model, x)
    inner = nn.Sequential(model.up, nn.Tanh(), model.down)
    with watch(inner) as watched:
        gradients = torch.func.vmap(torch.func.grad(lambda row: inner(row).sum()))(x)
    assert torch.equal(gradients, torch.func.vmap(torch.func.grad(lambda row: inner(row).sum()))(x))
    assert (watched.ok, watched.coverage) == (True, 1), watched
    with watch(traced) as watched, torch.no_grad():
        assert all(torch.equal(traced(x), model(x)) for _ in range(4))
    assert (watched.ok, watched.coverage) == (True, 1), watched


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("order", ["inside", "before", "watching the wrapper"])
def test_a_compiled_model_is_checked_and_unchanged(model, x, backend, order):
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    with torch.no_grad():
        if order != "inside":
            compiled(x)
        with watch(compiled if "wrapper" in order else model) as watched:
            outputs = [compiled(x) for _ in range(3)]
            assert watched.ok, watched
            assert (watched.coverage, counted_work(watched)) == (1, 3 * BLOCK_WORK)
            expected = outputs[0].clone()
            model.down.weight.data[0, 0] += 1
            compiled(x)
            model.down.weight.data[0, 0] -= 1
        torch.testing.assert_close(compiled(x), expected)
    assert [(x.layer.split(".")[-1], x.culprit) for x in watched.failures] == [("down", "weights")]


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_training_step_is_checked_bit_for_bit(x):
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    compiled = torch.compile(model, fullgraph=True)

    def gradients():
        return torch.autograd.grad(compiled(x).square().sum(), list(model.parameters()))

    expected = gradients()
    # More watches than torch.compile would recompile for.
    for _ in range(10):
        with watch(model) as watched:
            assert all(map(torch.equal, gradients(), expected))
    assert watched.ok, watched
    assert (watched.coverage, counted_work(watched)) == (1, 5 * 18 * 32 * 64)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_product_inside_a_compiled_kernel_is_named():
    # Inductor turns so small a product into a loop of its own.
    model = nn.Sequential(nn.Linear(64, 8), nn.Linear(8, 8))
    compiled = torch.compile(model, fullgraph=True)
    with torch.no_grad():
        compiled(torch.randn(1, 64))
        with watch(model) as watched:
            for _ in range(2):
                compiled(torch.randn(1, 64))
    assert (watched.ok, watched.coverage) == (True, pytest.approx(8 / 9))
    assert "1: not checked, 11.1% of the work: torch.compile" in str(watched)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_part_that_is_compiled_during_the_watch_is_checked(model, x):
    whole = nn.Sequential(model)
    with watch(whole) as watched, torch.no_grad():
        whole[0] = torch.compile(model, backend="aot_eager", fullgraph=True)
        whole(x)
        with whole[0].register_forward_hook(lambda m, x, y: damage(y)):
            whole(x)
    assert (watched.ok, counted_work(watched)) == (True, 2 * BLOCK_WORK), watched


@pytest.mark.filterwarnings("ignore:flex_attention")
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: import_module("torch.nn.attention.flex_attention").flex_attention(x, x, x),
        lambda x: torch.cond(x.sum() > 0, lambda y: y[..., :8] @ y, lambda y: y[..., 8:] @ y, (x,)),
        torch.compile(
            lambda x: checkpoint(torch.matmul, x, x.mT, use_reentrant=False),
            backend="aot_eager",
            fullgraph=True,
        ),
    ],
    ids=["flex_attention", "cond", "compiled checkpoint"],
)
def test_higher_order_operators(function):
    model = Calls(function, torch.randn(1, 2, 8, 16)).requires_grad_(False)
    with watch(model) as watched:
        output = model()
    assert torch.equal(output, model())
    assert (watched.ok, watched.coverage) == (True, 1), watched


def test_ranks_of_ddp_fsdp_and_tensor_parallelism(tmp_path):
    script = Path(__file__).with_name("watched_rank.py")
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), tmp_path / "store"]) for rank in (0, 1)
    ]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
