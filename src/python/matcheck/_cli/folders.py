"""Which files of a folder hold tensors."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".gguf": "gguf",
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "torch"),
}
RAW_SUFFIXES = (".bin", ".raw", ".dat")
_TEXT_SUFFIXES = (".csv", ".json", ".jsonl", ".log", ".md", ".py", ".sh", ".txt", ".yaml", ".yml")
_SHARD = r"-\d+-of-\d+"
# What transformers and diffusers put into the names of a model's copies in another precision.
_VARIANTS = (r"(?<!\.(fp16|bf16|fp32))", r"\.fp32", r"\.bf16", r"\.fp16")
# The ways to store a model's weights, best first. A folder may have the same ones in several.
_MODELS = (
    *(
        way
        for variant in _VARIANTS
        for way in (
            rf".*\.safetensors\.index{variant}\.json",
            rf"((adapter_|diffusion_pytorch_)?model{variant}|.*{variant}{_SHARD})\.safetensors",
            rf".*\.bin\.index{variant}\.json",
            rf"(adapter_|(diffusion_)?pytorch_)model{variant}({_SHARD})?\.bin",
        )
    ),
    r"consolidated\.safetensors",
    r".*-00001-of-\d{5}\.gguf",
)


@dataclass
class Contents:
    models: dict[Path, str] = field(default_factory=dict)
    """Files whose tensors keep their own names, after the given prefix."""
    dumps: dict[Path, str] = field(default_factory=dict)
    """Files whose tensors are named after them."""
    others: list[Path] = field(default_factory=list)


def is_shard_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def gguf_splits(path: Path) -> list[Path]:
    """As in llama.cpp, the first part of a split model stands for all."""
    first = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)
    if first is None:
        return [path]
    parts = range(1, int(first[2]) + 1)
    return [path.with_name(f"{first[1]}-{part:05}-of-{first[2]}.gguf") for part in parts]


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files. Links are followed, and hidden files left out."""
    if folder.resolve() in above:
        return
    paths = [folder / x for x in sorted(os.listdir(folder)) if not x.startswith(".")]
    yield folder, [x for x in paths if not x.is_dir()]
    for inner in filter(Path.is_dir, paths):
        yield from _walk(inner, above | {folder.resolve()})


def _is_dump(path: Path, *, has_dtype: bool, is_beside_model: bool) -> bool:
    suffix = path.suffix.lower()
    # There the pickles and raw files are the trainer's state and the tokenizer.
    if is_beside_model:
        return FORMATS.get(suffix, "torch") != "torch"
    return (
        suffix in FORMATS or suffix in RAW_SUFFIXES or (has_dtype and suffix not in _TEXT_SUFFIXES)
    )


def scan(root: Path, *, has_dtype: bool) -> Contents:
    contents = Contents()
    for folder, files in _walk(root):
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        ways = [[x for x in files if re.fullmatch(pattern, x.name)] for pattern in _MODELS]
        model = next(filter(None, ways), [])
        weights = {part for way in ways for path in way for part in gguf_splits(path)}
        beside = bool(model) and folder / "config.json" in files
        dumps = {
            path: path.stem if path.suffix.lower() in (*FORMATS, *RAW_SUFFIXES) else path.name
            for path in files
            if path not in weights and _is_dump(path, has_dtype=has_dtype, is_beside_model=beside)
        }
        uses = Counter(dumps.values())
        contents.models |= dict.fromkeys(model, prefix)
        contents.dumps |= {x: prefix + (y if uses[y] == 1 else x.name) for x, y in dumps.items()}
        others = [x for x in files if x not in dumps and x not in model]
        contents.others += [x for x in others if not beside or x.suffix not in _TEXT_SUFFIXES]
    return contents
