"""Whole architectures under a watch, with small random weights."""

import pytest
import torch
import transformers as tf
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from watching import Faulty, counted_work, watch

FLASH = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
DECODER = SMALL | {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 200}


def tokens():
    return torch.randint(3, 200, (2, 12))


def resnet18():
    config = tf.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    return tf.ResNetForImageClassification(config), {"pixel_values": torch.randn(2, 3, 64, 64)}


def whisper():
    sizes = {"d_model": 48, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
    model = tf.WhisperForConditionalGeneration(tf.WhisperConfig(**sizes))
    return model, {"input_features": torch.randn(2, 80, 100), "decoder_input_ids": tokens()}


def t5():
    model = tf.T5ForConditionalGeneration(
        tf.T5Config(vocab_size=200, d_model=64, d_kv=16, d_ff=96, num_layers=2)
    )
    mask = torch.arange(12) < torch.tensor([[12], [7]])
    return model, {"input_ids": tokens(), "attention_mask": mask, "decoder_input_ids": tokens()}


def vit():
    config = tf.ViTConfig(**SMALL, num_attention_heads=4, image_size=64)
    return tf.ViTForImageClassification(config), {"pixel_values": torch.randn(2, 3, 64, 64)}


def llama():
    config = tf.LlamaConfig(**DECODER, tie_word_embeddings=True)
    return tf.LlamaForCausalLM(config), {"input_ids": tokens()}


def mixtral(experts="grouped_mm"):
    config = tf.MixtralConfig(**DECODER, num_local_experts=4, experts_implementation=experts)
    return tf.MixtralForCausalLM(config), {"input_ids": tokens()}


def gpt2():
    config = tf.GPT2Config(
        vocab_size=200, n_embd=64, n_layer=2, n_head=4, attn_implementation="eager"
    )
    ids = tokens()
    return tf.GPT2LMHeadModel(config), {"input_ids": ids, "labels": ids}


def pytorch_count(run):
    """It has no formulas of its own for these two."""
    formulas = {
        FLASH: lambda q, k, v, *_, **__: sdpa_flop_count(q, *((*q[:2], *x[2:]) for x in (k, v))),
        torch.ops.aten._grouped_mm: lambda a, b, *_, **__: 2 * a[0] * a[1] * b[-1],
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        run()
    return counter.get_total_flops() / 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("make", [resnet18, whisper, t5, vit, llama, mixtral])
def test_all_of_a_model_is_covered(make, dtype):
    model, inputs = make()
    model.to(dtype).eval()
    inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    with torch.no_grad():
        expected = model(**inputs).logits
        with watch(model) as watched:
            assert all(torch.equal(model(**inputs).logits, expected) for _ in range(2))
        work = pytorch_count(lambda: model(**inputs))
    assert watched.ok, watched
    assert (watched.coverage, counted_work(watched)) == (1, 2 * work)
    assert all(model.get_submodule(name) for name in watched.counters)


@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("checkpoints", [None, {"use_reentrant": False}, {"use_reentrant": True}])
def test_a_training_step_is_covered_and_unchanged(autocasts, checkpoints):
    model, inputs = gpt2()
    if checkpoints:
        model.gradient_checkpointing_enable(checkpoints)

    def step():
        torch.manual_seed(2)
        with torch.autocast("cpu", enabled=autocasts):
            loss = model(**inputs).loss
        model.zero_grad()
        loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    expected = step()
    with watch(model) as watched:
        assert all(map(torch.equal, step(), expected))
    assert watched.ok, watched
    assert (watched.coverage, counted_work(watched)) == (1, pytorch_count(step))
    assert watched.counters["transformer.h.1.attn (backward)"].checked == 4
    assert watched.counters["transformer.h.1.mlp.c_fc (backward)"].checked == 2


def test_a_resnet_trains():
    model, inputs = resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with watch(model) as watched:
        for _ in range(2):
            model(**inputs).logits.square().mean().backward()
            optimizer.step()
    assert (watched.ok, watched.coverage) == (True, 1), watched


@pytest.mark.parametrize("experts", ["grouped_mm", "eager"])
def test_randomised_experts_are_reported(experts):
    model, inputs = mixtral(experts)
    with watch(model) as watched, torch.no_grad():
        model.model.layers[1].mlp.experts.down_proj.data.normal_()
        model(**inputs)
    found = {(failure.layer, failure.culprit) for failure in watched.failures}
    assert found == {("model.layers.1.mlp.experts", "weights")}


@pytest.mark.parametrize("autocasts", [False, True])
def test_merging_an_adapter_comes_with_a_hint(autocasts):
    import peft

    base, inputs = llama()
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    with watch(base) as watched, torch.no_grad():
        model = peft.get_peft_model(base, config)

        def run():
            with torch.autocast("cpu", enabled=autocasts):
                model(**inputs)

        run()
        assert watched.ok, watched
        assert watched.counters["model.layers.0.self_attn.q_proj.lora_B.default"].checked == 1
        model.merge_adapter()
        run()
        assert [failure.culprit for failure in watched.failures] == ["weights"] * 2
        watched.forget_weights()
        run()
    assert len(watched.failures) == 2
    for text in (str(watched), str(watched.failures[0].report)):
        assert "weights have changed" in text
        assert "forget_weights()" in text


def test_a_compiled_transformer_has_no_graph_break():
    model, inputs = llama()
    compiled = torch.compile(model.eval(), backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        with watch(model) as watched:
            logits = compiled(**inputs, use_cache=False).logits
        assert torch.equal(logits, compiled(**inputs, use_cache=False).logits)
        work = pytorch_count(lambda: model(**inputs))
    assert (watched.ok, watched.coverage, counted_work(watched)) == (True, 1, work), watched
    assert watched.counters["model.layers.1.mlp.up_proj"].checked == 1


def test_generation_is_sampled_by_the_token():
    model, inputs = llama()
    options = {"min_new_tokens": 200, "max_new_tokens": 200, "pad_token_id": 0}
    with watch(model.eval(), rate=0.1, checks_after_failure=30) as watched:
        model.generate(**inputs, **options)
        layer = watched.counters["lm_head"]
        assert (layer.checked + layer.skipped, watched.coverage) == (200, 1)
        assert 18 <= layer.checked <= 22
        with Faulty("mm"):
            model.generate(**inputs, **options)
    # One failure has every call checked for as long as they go on failing.
    assert watched.counters["lm_head"].failed > 185
