import json
import re
import subprocess
import sys
import time
from pathlib import Path

import matplotlib.image
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from commanding import Trap, run, strict_json

import matcheck
from matcheck._cli import progress
from matcheck._cli.plot import largest_differences


@pytest.fixture(autouse=True)
def files(product, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, x in zip("abc", product, strict=True):
        np.save(name, x)
    wrong = product[2].copy()
    wrong[30:, 8:16] = np.nan
    np.save("wrong", wrong)


def test_exit_codes_of_the_installed_command(product):
    a, b, _ = product
    a[0, 0] = np.nan
    np.savez("unsure", a=a, c=a @ b)
    command = Path(sys.executable).with_name("matcheck")
    lines = [
        "a.npy b.npy c.npy",
        "a.npy b.npy wrong.npy",
        "a.npy",
        "unsure.npz:a b.npy unsure.npz:c",
    ]
    codes = [subprocess.run([command, "verify", *x.split()], check=False).returncode for x in lines]
    assert codes == [0, 1, 2, 3]


def test_operations_and_arithmetic(product):
    a, b, c = product
    np.savez("x", bias=b[0], w=b.T, linear=c + b[0], scaled=2 * c - b[0])
    assert run("verify a.npy x.npz:w x.npz:linear --op linear --bias x.npz:bias")[0] == 0
    assert run("verify a.npy b.npy x.npz:scaled --bias x.npz:bias --alpha 2 --beta -1")[0] == 0
    code, out, _ = run("verify a.npy b.npy c.npy --bias x.npz:bias --json")
    assert (code, strict_json(out)["diagnosis"]["cause"]) == (1, "missing_bias")
    np.save("tf32", (a.view(np.uint32) & 0xFFFFE000).view(np.float32) @ b)
    code, out, _ = run("verify a.npy b.npy tf32.npy")
    assert code == 1 and "--arithmetic tf32" in out
    assert run("verify a.npy b.npy tf32.npy --arithmetic tf32 --depth exhaustive")[0] == 0


def test_every_way_of_saving_gives_the_same_result():
    arrays = {name: np.load(f"{name}.npy") for name in ("a", "b", "wrong")}

    def outcome(pattern):
        code, out, _ = run("verify --json " + " ".join(map(pattern.format, arrays)))
        report = strict_json(out)
        return code, [x["index"] for x in report["findings"]], report["diagnosis"]

    for name, x in arrays.items():
        np.save(f"fortran_{name}", np.asfortranarray(x))
        np.save(f"big_{name}", x.astype(">f4"))
    np.savez_compressed("a:b", **{k: np.asfortranarray(x.astype(">f4")) for k, x in arrays.items()})
    safetensors.torch.save_file(
        {f"x:{name}": torch.from_numpy(x) for name, x in arrays.items()}, "all.safetensors"
    )
    plain = outcome("{}.npy")
    assert (plain[0], plain[1][0], plain[2]["wrong_elements"]) == (1, [30, 8], 80)
    for pattern in ("fortran_{}.npy", "big_{}.npy", "a:b.npz:{}", "all.safetensors:x:{}"):
        assert outcome(pattern) == plain


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats(product, name):
    x = product[0].astype(getattr(ml_dtypes, name))
    tensor = torch.from_numpy(product[0]).to(getattr(torch, name))
    safetensors.torch.save_file({"x": tensor}, "x.safetensors")
    np.save("bits", x.view(f"u{x.itemsize}").astype(f">u{x.itemsize}"))
    assert run(f"compare bits.npy x.safetensors --tol 0 --raw-dtype {name}")[0] == 0
    assert run("compare bits.npy x.safetensors")[0] != 0
    if name == "bfloat16":
        np.save("x", x)
        assert run("compare x.npy x.safetensors --tol 0")[0] == 0


def test_archives_are_compared_name_by_name(product):
    a, b, _ = product
    odd = "\x1b[2J$\\x$\n"
    np.savez("out", a=a, extra=a, **{odd: b + 1j})
    np.savez("ref", missing=a, a=a, **{odd: b + 0j})
    assert run("compare out.npz out.npz")[0] == 0
    code, out, _ = run("compare out.npz ref.npz --plot where.png")
    assert (code, out.splitlines()[-1]) == (1, "fail: 1 of 4 tensors match")
    assert "\x1b" not in out
    report = strict_json(run("compare out.npz ref.npz --json")[1])
    assert (report["only_in_output"], report["only_in_reference"]) == (["extra"], ["missing"])
    assert report["tensors"][odd]["worst_element"]["got"]["imag"] == 1


@pytest.mark.parametrize("command", ["verify a.npy b.npy {}.npy", "compare {}.npy c.npy"])
def test_plots_show_the_errors(command):
    def coloured_share(name):
        run(f"{command.format(name)} --plot {name}.png")
        pixels = matplotlib.image.imread(f"{name}.png")[..., :3]
        return (np.ptp(pixels, axis=-1) > 0.3).mean()

    assert coloured_share("wrong") > coloured_share("c") + 0.01


@pytest.mark.parametrize("scale", [1.7e308, 1.7e308 + 1.7e308j, 5e-324])
def test_plots_survive_the_ends_of_f64(scale):
    np.save("x", np.array([[scale, -scale], [0, scale]]))
    np.save("y", np.array([[-scale, 0], [0, scale]]))
    assert run("compare x.npy y.npy --plot x.png")[::2] == (1, "")
    assert matplotlib.image.imread("x.png").ndim == 3


def test_a_plot_keeps_a_single_error_among_many_elements():
    reference = np.full((2, 1000, 700), -np.inf, np.float32)
    output = reference.copy()
    output[1, 999, 4], reference[1, 999, 4] = 3, 1
    cells, cell = largest_differences(output, reference)
    assert (cell, np.argwhere(cells).tolist(), cells.max()) == ((4, 3), [[249, 1]], 2)


def test_a_long_run_shows_its_progress(monkeypatch):
    monkeypatch.setattr(progress, "_STYLE", {"disable": False})
    assert "/2.88k" in run("verify a.npy b.npy c.npy")[2]


def test_the_progress_bar_counts_once(monkeypatch, capsys, product):
    monkeypatch.setattr(progress, "_STYLE", {"disable": False, "mininterval": 0})
    a, b, c = product

    def two_passes():
        for _ in range(2):
            matcheck.verify(matcheck.mm(a, b), c)
            time.sleep(0.3)

    progress.over_elements(c.size, two_passes)
    counts = re.findall(r"\| (\S+)/(\S+) \[", capsys.readouterr().err)
    assert set(counts) == {("0.00", "2.88k"), ("2.88k", "2.88k")}


@pytest.mark.parametrize(
    "arguments", ["x.safetensors y.safetensors", "x.safetensors:w y.safetensors:w"]
)
def test_running_out_of_memory_is_no_wrong_tensor(arguments):
    size = 2 << 30
    header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}})
    for name in "xy":
        with open(f"{name}.safetensors", "wb") as sparse:
            sparse.write(len(header).to_bytes(8, "little") + header.encode())
            sparse.truncate(sparse.tell() + size)
    command = f"ulimit -v {3 << 20}; exec {sys.executable} -m matcheck compare {arguments}"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert done.returncode == (2 if ":" in arguments else 3)
    assert "out of memory" in done.stdout + done.stderr


def test_a_broken_dependency_is_no_wrong_tensor():
    Path("safetensors.py").write_text("raise ImportError('broken')")
    command = [sys.executable, "-m", "matcheck", "compare", "c.npy", "c.npy"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "matcheck: ImportError: broken\n")


def test_a_package_that_cannot_be_imported_is_no_wrong_tensor(monkeypatch):
    Path("numpy.py").write_text("raise MemoryError")
    monkeypatch.setenv("PYTHONPATH", ".")
    command = [Path(sys.executable).with_name("matcheck"), "compare", "c.npy", "c.npy", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "matcheck: could not start: MemoryError()\n")
    assert json.loads(done.stdout)["verdict"] == "error"


@pytest.mark.parametrize("name", ["c.npy", "x.npz", "x.safetensors"])
def test_damaged_files_get_one_line(product, name, random):
    np.savez_compressed("x", c=product[2])
    safetensors.torch.save_file({"c": torch.from_numpy(product[2])}, "x.safetensors")
    whole, damaged = Path(name).read_bytes(), Path("damaged" + Path(name).suffix)
    for length in (0, 3, 9, 40, 200, len(whole) - 1):
        damaged.write_bytes(whole[:length])
        code, out, error = run(f"compare {damaged} {name}")
        assert (code, out, error.count("\n")) == (2, "", 1)
        assert str(damaged) in error
    for position in [*range(128), *range(-100, 0)]:
        changed = bytearray(whole)
        changed[position] ^= 1 << int(random.integers(8))
        damaged.write_bytes(changed)
        code, _, error = run(f"compare {damaged} {name}")
        assert error.count("\n") == (code == 2)


@pytest.mark.parametrize(
    "line, words",
    [
        ("compare objects.npy c.npy", "objects in dtype"),
        ("compare x.npz:objects c.npy", "Object arrays"),
        ("compare x.npz:absent c.npy", "no tensor 'absent'; it holds 'objects', 'text'"),
        ("compare x.npz c.npy", "needs a :NAME"),
        ("compare x.npz:text c.npy", "str"),
        ("compare raw.npy raw.npy", "--raw-dtype"),
        ("compare absent.npy c.npy", "absent.npy: No such file"),
        ("compare c.h5 c.npy", "expected .npy, .npz"),
        ("compare c.npy c.npy --tol -1", "--tol is -1"),
        ("compare x.npz x.npz --rtol nan", "--rtol is nan"),
        ("compare c.npy c.npy --mask-value nan", "--mask-value is nan"),
        ("compare x.npz x.npz --max-bias-ulps -1", "--max-bias-ulps is -1"),
        ("compare c.npy c.npy --dtype bf16", "--raw-dtype"),
        ("compare c.npy c.npy --include c", "two archives"),
        ("compare x.npz x.npz --include absent", "leave no name"),
        ("compare c.h5 c.npy --dtype f32 --shape 2y2", "no shape"),
        ("verify a.npy b.npy c.npy --groups 3", "--groups is 3"),
        ("compare c.npy c.npy --plot c.npy", ".png"),
        ("compare c.npy c.npy --plot absent/x.png", "does not exist"),
        ("verify b.npy a.npy c.npy", "matmul"),
        ("verify a.npy b.npy c.npy --op addmm", "needs --bias"),
        ("verify a.npy b.npy c.npy --op mm --bias c.npy", "no --bias"),
        ("verify a.npy b.npy c.npy --alpha 2", "no --alpha"),
        ("verify a.npy b.npy c.npy --arithmetic fast", "tf32"),
        ("", "required"),
    ],
)
def test_bad_input_gets_one_line(line, words):
    Path("c.h5").write_bytes(bytes(16))
    np.save("objects", np.array([Trap()]))
    np.save("raw", np.zeros(2, ml_dtypes.float8_e4m3fn))
    np.savez("x", objects=np.array([Trap()]), text=np.array(["a"]))
    code, out, error = run(line)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert words in error
    assert not Path("unpickled").exists()
    code, out, _ = run(f"{line} --json")
    assert (code, strict_json(out)["verdict"]) == (2, "error")
    assert words in strict_json(out)["text"]
