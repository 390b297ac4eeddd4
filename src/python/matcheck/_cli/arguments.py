"""The command's flags."""

import argparse
from pathlib import Path
from typing import NoReturn

from matcheck import __version__, _core
from matcheck._cli import run
from matcheck._cli.files import RAW_DTYPES

_EXIT_CODES = "Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive."
_EPILOG = f"A tensor is FILE.npy, FILE.npz:NAME or FILE.safetensors:NAME.\n{_EXIT_CODES}"


class _Parser(argparse.ArgumentParser):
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
    compare.add_argument("--mask-value", type=float, help="as in --mask-value=-1e9")
    compare.add_argument("--allow-wider-reference", action="store_true")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    """Raises ValueError on bad usage."""
    parser = _Parser(prog="matcheck", epilog=_EPILOG, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"matcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_flags in (
        ("verify", "tell whether C is the product of A and B", _add_verify_flags),
        ("compare", "tell whether OUT is close to REF; archives go by name", _add_compare_flags),
    ):
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=_EPILOG, allow_abbrev=False
        )
        add_flags(command)
        command.add_argument(
            "--raw-dtype",
            choices=RAW_DTYPES,
            help="read raw bytes and integers of this type's size as its bit patterns",
        )
        _add_output_flags(command)
    purpose = "check a failure again from its evidence file, and diagnose it"
    replay = commands.add_parser(
        "replay", help=purpose, description=purpose, epilog=_EXIT_CODES, allow_abbrev=False
    )
    replay.add_argument("file", metavar="FILE", type=Path)
    _add_output_flags(replay)
    run.add_flags(
        commands.add_parser("run", help=run.PURPOSE, description=run.PURPOSE, allow_abbrev=False)
    )
    return parser.parse_args(arguments)
