"""The command's flags."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from matcheck import __version__, _core
from matcheck._cli import dtypes, run

_EXIT_CODES = "Exit codes: 0 pass, 1 wrong or missing, 2 could not run, 3 inconclusive."
_EPILOG = (
    "A tensor is a .npy, .pt or raw file, or ARCHIVE:NAME. An archive is a .npz, .safetensors, "
    f".pt, pytorch_model.bin or .gguf file, a sharded model's index, or a folder. {_EXIT_CODES}"
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # argparse would take -1e9, -inf and the shape -1,64 for flags.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def _png_path(text: str) -> Path:
    path = Path(text)
    # This also keeps a slip from overwriting a tensor's file.
    if path.suffix.lower() != ".png":
        raise argparse.ArgumentTypeError(f"{text} does not end in .png")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    return path


def _shape(text: str) -> tuple[int, ...]:
    extents = re.split(r"\s*[,xX]\s*|\s+", text.strip("[]() ,"))
    if not all(re.fullmatch("[0-9]+|-1", x) for x in extents) or extents.count("-1") > 1:
        raise argparse.ArgumentTypeError(f"{text} is no shape; expected one like 64x512 or 64,-1")
    return tuple(map(int, extents))


def _dtype(text: str) -> str:
    return dtypes.ALIASES.get(text.lower(), text.lower())


def _add_file_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group(
        "raw data", "Give --dtype and --shape once for all raw files, or once for each in turn."
    )
    group.add_argument(
        "--dtype",
        action="append",
        default=[],
        type=_dtype,
        choices=dtypes.NAMES,
        metavar="DTYPE",
        help="of a raw file, such as f32, bf16, e4m3fn or u16",
    )
    group.add_argument(
        "--shape", action="append", default=[], type=_shape, help="of a raw file, such as 64x512"
    )
    group.add_argument(
        "--raw-dtype",
        type=_dtype,
        choices=dtypes.RAW_DTYPES,
        metavar="DTYPE",
        help="in NumPy's files, read raw bytes and integers of this float's size as its bits",
    )


def _add_output_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    command.add_argument(
        "--plot", type=_png_path, metavar="FILE.png", help="draw where the errors are"
    )


def _add_verify_flags(verify: argparse.ArgumentParser) -> None:
    verify.add_argument("a", metavar="A", help="the left factor, or the input of linear")
    verify.add_argument("b", metavar="B", help="the right factor, or the weight of linear")
    verify.add_argument("c", metavar="C", help="the result")
    verify.add_argument(
        "--op",
        choices=_core.OPERATIONS,
        help="default: matmul, or with a bias addmm or baddbmm",
    )
    verify.add_argument("--bias", metavar="TENSOR")
    verify.add_argument("--alpha", type=float, help="the factor on the product (addmm, baddbmm)")
    verify.add_argument("--beta", type=float, help="the factor on the bias (addmm, baddbmm)")
    verify.add_argument(
        "--arithmetic",
        metavar="PRESETS",
        help="the kernel's shortcuts, such as tf32 or tensor_core+reduced_split_k; default: ieee",
    )
    verify.add_argument(
        "--depth", choices=("screen", "exhaustive"), help="exhaustive recomputes every element"
    )
    verify.add_argument("--bound", choices=("running", "worst_case"))
    verify.add_argument("--groups", type=int, help="checksums per row; more see smaller errors")
    verify.add_argument("--seed", type=int)


def _add_compare_flags(compare: argparse.ArgumentParser) -> None:
    compare.add_argument("output", metavar="OUT", help="a tensor, or a whole archive")
    compare.add_argument("reference", metavar="REF", help="a tensor, or a whole archive")
    compare.add_argument("--tol", type=float, help="the relative L2 error; default: by dtype")
    compare.add_argument("--rtol", type=float, help="the relative error of each element")
    compare.add_argument("--atol", type=float, help="the absolute error of each element")
    compare.add_argument("--mask-value", type=float, help="a value such as -1e9 that hides others")
    compare.add_argument(
        "--max-bias-ulps",
        type=float,
        metavar="ULPS",
        help="the mean error toward zero, in last places; 0.1 fails results that were cut",
    )
    widths = compare.add_mutually_exclusive_group()
    widths.add_argument("--same-dtype", action="store_true", help="fail if either side is wider")
    widths.add_argument("--allow-wider-reference", action="store_true", help="the default")
    names = compare.add_argument_group("names in archives", "Each flag may be repeated.")
    for flag, metavar, purpose in (
        ("--strip-prefix", "PREFIX", "remove it from the names on both sides, as in module."),
        ("--include", "PATTERN", "compare only names that contain it, or match it as in '*.bias'"),
        ("--exclude", "PATTERN", "leave such names out"),
    ):
        names.add_argument(flag, action="append", default=[], metavar=metavar, help=purpose)


def parse(arguments: list[str]) -> argparse.Namespace:
    """Raises ValueError on bad usage."""
    parser = _Parser(prog="matcheck", epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"matcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_flags in (
        ("verify", "tell whether C is the product of A and B", _add_verify_flags),
        ("compare", "tell whether OUT is close to REF; archives go by name", _add_compare_flags),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=_EPILOG)
        add_flags(command)
        _add_file_flags(command)
        _add_output_flags(command)
    purpose = "check a failure again from its evidence file, and diagnose it"
    replay = commands.add_parser("replay", help=purpose, description=purpose, epilog=_EXIT_CODES)
    replay.add_argument("file", metavar="FILE", type=Path)
    _add_output_flags(replay)
    run.add_flags(commands.add_parser("run", help=run.PURPOSE, description=run.PURPOSE))
    return parser.parse_args(arguments)
