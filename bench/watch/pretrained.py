"""Real models, each with a function that runs it once."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
_TEXT = "The committee met on Tuesday to discuss the budget, the roof and the missing minutes. "

Run = tuple[Any, Callable[[], object]]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tokens(name: str, count: int) -> Any:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    return tokenizer(_TEXT * count, return_tensors="pt").input_ids[:, :count]


def _language_model(name: str, length: int, words: int | None, **options: Any) -> tuple[Any, Any]:
    """The model, with only its first `words` if they are given, and its input."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    model.resize_token_embeddings(words)
    return model, tokens(name, length) % model.config.vocab_size


def _inference(model: Any, **inputs: Any) -> Run:
    return model.eval(), torch.no_grad()(lambda: model(**inputs))


def smollm2(dtype: torch.dtype, words: int | None = None, **config: int) -> Run:
    model, ids = _language_model(SMOLLM2, 32, words, dtype=dtype, **config)
    return _inference(model, input_ids=ids)


def t5(dtype: torch.dtype) -> Run:
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=dtype)
    return _inference(model, input_ids=tokens(name, 32), decoder_input_ids=tokens(name, 8))


def whisper(dtype: torch.dtype) -> Run:
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=dtype)
    features = torch.randn(1, 80, 3000, dtype=dtype)
    return _inference(model, input_features=features, decoder_input_ids=tokens(name, 8))


def _classifier(name: str, dtype: torch.dtype, pixels: int) -> Run:
    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=dtype)
    return _inference(model, pixel_values=torch.randn(1, 3, pixels, pixels, dtype=dtype))


def vit(dtype: torch.dtype) -> Run:
    return _classifier("google/vit-base-patch16-224", dtype, 224)


def resnet50(dtype: torch.dtype, pixels: int = 224) -> Run:
    return _classifier("microsoft/resnet-50", dtype, pixels)


def mixtral(dtype: torch.dtype) -> Run:
    """With random weights, since no small one is published."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    config = transformers.MixtralConfig(**sizes, vocab_size=1000, num_attention_heads=8)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return _inference(model, input_ids=torch.randint(1000, (1, 64)))


def gpt2_training(
    dtype: torch.dtype, length: int = 128, words: int | None = None, **config: int
) -> Run:
    """bf16 means autocast."""
    model, ids = _language_model(GPT2, length, words, **config)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=dtype is torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()

    return model, step
