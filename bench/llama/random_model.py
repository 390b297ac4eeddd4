"""Writes two blocks of Llama 3 8B with random weights: K is 4,096, and 14,336 in `ffn_down`."""

import argparse
import importlib
from pathlib import Path

import numpy as np

WIDTH, HIDDEN, HEADS, CACHE_HEADS, BLOCKS, TOKENS = 4096, 14336, 32, 8, 2, 4096


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("type", choices=("Q8_0", "Q4_0"))
    parser.add_argument("path", type=Path)
    flags = parser.parse_args()
    if flags.path.exists():
        parser.error(f"{flags.path} exists")
    # It comes with llama.cpp's source, which the linters do not have on their path.
    gguf = importlib.import_module("gguf")
    kind = gguf.GGMLQuantizationType[flags.type]
    random = np.random.default_rng(1)

    writer = gguf.GGUFWriter(flags.path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(BLOCKS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(CACHE_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(TOKENS)
    writer.add_tokenizer_model("none")

    def add_matrix(name: str, n: int, k: int) -> None:
        values = random.standard_normal((n, k), np.float32) / np.float32(k**0.5)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    add_matrix("token_embd", TOKENS, WIDTH)
    add_matrix("output", TOKENS, WIDTH)
    add_norm("output_norm")
    cache = WIDTH // HEADS * CACHE_HEADS
    for block in range(BLOCKS):
        add_norm(f"blk.{block}.attn_norm")
        add_norm(f"blk.{block}.ffn_norm")
        for name, n in (("q", WIDTH), ("k", cache), ("v", cache), ("output", WIDTH)):
            add_matrix(f"blk.{block}.attn_{name}", n, WIDTH)
        add_matrix(f"blk.{block}.ffn_gate", HIDDEN, WIDTH)
        add_matrix(f"blk.{block}.ffn_up", HIDDEN, WIDTH)
        add_matrix(f"blk.{block}.ffn_down", WIDTH, HIDDEN)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
