"""The command on files that each format's own library wrote."""

import argparse
import collections
import enum
import json
import re
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from commanding import Trap, compared, run

from matcheck._cli.files import Source
from matcheck._conversions import to_numpy

LAYERS = [f"layers.{i}.weight" for i in range(12)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    return {name: torch.randn(8, 32) for name in LAYERS}


def save_gguf(tensors, path, kind=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, x in tensors.items():
        writer.add_tensor(
            name, gguf.quantize(x.numpy(), kind) if kind else x.numpy(), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_shards(tensors, path, **options):
    folder = Path(path).parts[0]
    Path(folder).mkdir()
    Path(folder, "config.json").write_text("{}")
    torch.save(Trap(), Path(folder, "training_args.bin"))
    huggingface_hub.save_torch_state_dict(dict(tensors), folder, max_shard_size=1500, **options)


def save_dumps(tensors, folder):
    Path(folder).mkdir()
    Path(folder, "notes.txt").write_text("run 7")
    for i, (name, x) in enumerate(tensors.items()):
        if i % 2:
            np.save(f"{folder}/{name}.npy", x.numpy())
        else:
            torch.save(x, f"{folder}/{name}.pt")


def save_gguf_splits(tensors, _):
    Path("split").mkdir()
    save_gguf(tensors, "split/m.gguf", split_max_tensors=5)


SAVERS = {
    "m.pt": torch.save,
    "pytorch_model.bin": torch.save,
    "best.pth.tar": torch.save,
    "old.pth": lambda x, path: torch.save(x, path, _use_new_zipfile_serialization=False),
    "strided.pt": lambda x, path: torch.save(
        {k: torch.nn.Parameter(v.T.contiguous().T) for k, v in x.items()}, path
    ),
    "last.ckpt:state_dict": lambda x, _: torch.save({"epoch": 3, "state_dict": x}, "last.ckpt"),
    "M.SAFETENSORS": safetensors.torch.save_file,
    "shards": save_shards,
    "shards/model.safetensors.index.json": save_shards,
    "bins": lambda x, path: save_shards(x, path, safe_serialization=False),
    "m.gguf": save_gguf,
    "big.gguf": lambda x, path: save_gguf(x, path, endianess=gguf.GGUFEndian.BIG),
    "split": save_gguf_splits,
    "split/m-00001-of-00003.gguf": save_gguf_splits,
    "dumps": save_dumps,
}


@pytest.mark.parametrize("path", SAVERS)
def test_every_format_gives_the_same_report(model, path):
    np.savez("right", **model)
    model["layers.2.weight"][1, 5] += 1
    model["layers.10.weight"][7, 0] += 9
    np.savez("wrong", **model)
    SAVERS[path](dict(reversed(model.items())), path)
    assert run(f"compare {path} wrong.npz --tol 0")[0] == 0
    code, report = compared(f"{path} right.npz")
    assert (code, report["tensors"]) == (1, compared("wrong.npz right.npz")[1]["tensors"])
    assert list(report["tensors"]) == LAYERS
    assert re.search(
        r"\nfirst failure: layers.2.weight\nworst: layers.10.weight, .*\nfail: 10 of 12",
        report["text"],
    )
    one = f"{path}{'.' if ':' in path else ':'}layers.2.weight"
    assert compared(f"{one} right.npz:layers.2.weight")[1]["worst_element"]["index"] == [1, 5]
    assert not Path("unpickled").exists()


GGUF_DTYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
NUMPY_DTYPES = [*GGUF_DTYPES, "bfloat16", "bool", "complex64", *(f"uint{8 << i}" for i in range(4))]
TORCH_DTYPES = [*NUMPY_DTYPES, *(x for x in dir(torch) if x.startswith("float8_"))]


@pytest.mark.parametrize(
    "path, save, names",
    [
        ("x.safetensors", safetensors.torch.save_file, TORCH_DTYPES),
        ("x.pt", torch.save, [*TORCH_DTYPES, "complex128"]),
        ("x.gguf", save_gguf, GGUF_DTYPES),
        (
            "x.npz",
            lambda x, path: np.savez(path, **{k: to_numpy(v) for k, v in x.items()}),
            [*NUMPY_DTYPES, "complex128"],
        ),
    ],
)
def test_every_dtype_of_a_format_keeps_its_values(path, save, names):
    values = {"scalar": torch.tensor(2), "empty": torch.ones(0, 3), "row": 2 ** torch.arange(3)}
    tensors = {
        f"{x}.{k}": v.to(getattr(torch, x), copy=True) for x in names for k, v in values.items()
    }
    save(tensors, path)
    source = Source(path)
    for name, x in tensors.items():
        read = source.tensor(name)
        assert (read.dtype.name, read.tolist()) == (name.split(".")[0], x.tolist()), name
    assert run(f"compare {path} {path}")[0] == 0


@pytest.mark.parametrize("content", [{"w": torch.ones(2), "x": Trap()}, torch.nn.Linear(2, 2)])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickles_code_never_runs(content, zipped, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save(content, "x.pt", _use_new_zipfile_serialization=zipped)
    code, _, error = run("compare x.pt x.pt")
    assert (code, "state_dict()" in error, "weights_only" in error) == (2, True, False)
    assert not Path("unpickled").exists()


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_a_checkpoint_with_more_than_tensors():
    for name, shift in ("x.pt", 0), ("y.pt", 1):
        content = {
            "args": argparse.Namespace(folder=Path(name), best=np.float64(shift)),
            "note": name,
            "optimizer": {0: [torch.eye(3).to_sparse(), torch.tensor(1j).conj()]},
            "quantized": torch.quantize_per_tensor(torch.ones(4), 0.5, 0, torch.qint8),
            "statistics": np.arange(6.0).reshape(2, 3).T + shift,
        }
        torch.save(content, name)
    code, report = compared("x.pt y.pt")
    assert (code, report["worst"], list(report["skipped"])) == (1, "statistics", ["args", "note"])
    assert list(report["tensors"]) == ["optimizer.0.0", "optimizer.0.1", "quantized", "statistics"]
    np.save("statistics", content["statistics"])
    assert run("compare y.pt:statistics statistics.npy --tol 0")[0] == 0


def save_with_odd_entry(path, values):
    if path.endswith(".npz"):
        np.savez(path, odd=np.zeros(2, "datetime64[s]"), w=values)
    elif path.endswith(".pt"):
        torch.save({"odd": torch.zeros(2, dtype=torch.uint8).view(torch.bits8), "w": values}, path)
    elif path.endswith(".gguf"):
        save_gguf({"odd": torch.zeros(2), "w": values}, path)
        data = bytearray(Path(path).read_bytes())
        # The name is followed by the rank, one extent and the type.
        data[data.index(b"odd") + 3 + 4 + 8] = 250
        Path(path).write_bytes(data)
    else:
        data = safetensors.torch.save({"odd": torch.zeros(2, dtype=torch.int16), "w": values})
        Path(path).write_bytes(data.replace(b'"I16"', b'"Q16"'))


@pytest.mark.parametrize("suffix", ["npz", "pt", "gguf", "safetensors"])
def test_an_unknown_dtype_is_inconclusive_unless_another_fails(suffix):
    save_with_odd_entry(f"x.{suffix}", torch.ones(4))
    save_with_odd_entry(f"y.{suffix}", torch.zeros(4))
    code, report = compared(f"x.{suffix} x.{suffix}")
    assert (code, list(report["not_compared"]), list(report["tensors"])) == (3, ["odd"], ["w"])
    assert run(f"compare x.{suffix} y.{suffix}")[0] == 1
    assert run(f"compare x.{suffix} x.{suffix} --exclude odd")[0] == 0


def test_a_string_does_not_change_the_exit_code():
    np.savez("x", w=[1.0], note="first", only_here=["a", "b"])
    np.savez("y", w=[1.0], note="second")
    code, out, _ = run("compare x.npz y.npz")
    assert code == 0 and "note: skipped: it is a string" in out
    np.savez("z", w="a string in a tensor's place")
    assert run("compare z.npz y.npz")[0] == 3


def test_a_folder_goes_on_after_a_damaged_file():
    for folder in "xy":
        Path(folder, "step 1").mkdir(parents=True)
        np.savez(f"{folder}/step 1/attention", k=[1.0], q=[2.0])
        np.save(f"{folder}/logits", [3.0])
        np.save(f"{folder}/empty", np.zeros((0, 4)))
        torch.save(torch.ones(1), f"{folder}/logits.pt")
        Path(folder, "table.csv").write_text(folder)
    code, report = compared("x y/")
    names = ["empty", "logits.npy", "logits.pt", "step 1/attention:k", "step 1/attention:q"]
    assert (code, list(report["tensors"])) == (0, names)
    assert report["unread_files"] == ["x/table.csv", "y/table.csv"]
    Path("x/step 1/attention.npz").write_bytes(b"PK")
    code, report = compared("x y")
    assert (code, list(report["not_compared"])) == (3, names[3:])
    Path("x/empty.npy").unlink()
    assert run("compare x y")[0] == 1


def test_models_in_subfolders_and_dumps_beside_them(model):
    save_shards(model, "text")
    np.save("text/logits", [1.0])
    Path("x").mkdir()
    Path("text").rename("x/text")
    Path("y/text").mkdir(parents=True)
    torch.save(model, "y/text/pytorch_model.bin")
    np.save("y/text/logits", [2.0])
    code, report = compared("x y")
    assert (code, report["first_failure"], len(report["tensors"])) == (1, "text/logits", 13)


@pytest.mark.parametrize("path", ["m.pt", "old.pth", "m.gguf", "shards"])
def test_a_truncated_model_cannot_be_read(model, path):
    SAVERS[path](model, path)
    file = next(Path(path).glob("*-00002-*"), Path(path))
    whole = file.read_bytes()
    for length in (0, 5, 60, len(whole) // 2, len(whole) - 40):
        file.write_bytes(whole[:length])
        code, out, error = run(f"compare {path} {path}")
        assert (code, out, error.count("\n"), file.name in error) == (2, "", 1, True)


@pytest.mark.parametrize(
    "text, words",
    [
        ('\ufeff{"weight_map":\r\n{"w": "s.safetensors"}}', "1 of 1 tensors match"),
        ('{"weight_map": {"w": "s.safetensors",}}', "no valid JSON"),
        ('{"weight_map": {"v": "s.safetensors"}}', "which lacks it"),
        ('{"weight_map": {"w": "t.safetensors"}}', "t.safetensors: No such file"),
        ("{}", "weight_map"),
    ],
)
def test_an_edited_index(text, words):
    safetensors.torch.save_file({"w": torch.ones(1)}, "s.safetensors")
    Path("index.json").write_text(text, "utf-8")
    code, out, error = run("compare index.json s.safetensors")
    assert (code, words in out + error) == (2 if error else 0, True)


def test_names_are_stripped_and_filtered(model):
    torch.save({f"module._orig_mod.{name}": x for name, x in model.items()}, "x.pt")
    torch.save(model | {"head": torch.ones(1)}, "y.pt")
    code, _, error = run("compare x.pt y.pt")
    assert code == 2 and "--strip-prefix" in error
    both = "x.pt y.pt --strip-prefix _orig_mod. --strip-prefix module"
    assert compared(both)[1]["only_in_reference"] == ["head"]
    assert compared(f"{both} --include head")[0] == 1
    code, report = compared(f"{both} --include 'layers.1?.*' --include .3. --exclude 11")
    assert (code, list(report["tensors"])) == (0, [LAYERS[3], LAYERS[10]])
    np.savez("twice", **{"w": [1], "module.w": [2]})
    assert run("compare twice.npz twice.npz --strip-prefix module.")[0] == 2


def test_raw_files(product):
    for name, x in zip("abc", product, strict=True):
        x.tofile(f"{name}.bin")
    a = product[0]
    np.save("a", a)
    a.astype(ml_dtypes.bfloat16).tofile("a.out")
    shapes = "--shape 40x96 --shape 96,-1 --shape '(40, 72)'"
    assert run(f"verify a.bin b.bin c.bin --dtype float32 {shapes}")[0] == 0
    assert run("compare a.out a.npy --dtype bf16")[0] == 0
    assert run("compare a.out a.npy --dtype f16")[0] == 1
    assert run("compare a.bin a.out --dtype f32 --dtype bf16 --shape 40x96")[0] == 0
    for line, words in {
        "compare a.bin a.npy": "needs --dtype",
        "compare a.bin a.npy --dtype f32 --shape 40x97": "3840 elements",
        "verify a.bin b.bin c.bin --dtype f32": "needs --shape",
        "verify a.bin b.bin c.bin --dtype f32 --shape 1 --shape 2": "once for each",
    }.items():
        code, _, error = run(line)
        assert code == 2 and words in error


@pytest.mark.parametrize(
    "suffix, save",
    {"safetensors": safetensors.torch.save_file, "pt": torch.save, "gguf": save_gguf}.items(),
)
def test_raw_dtype_concerns_only_numpys_files(suffix, save):
    for name, token in ("x", 1000), ("y", 1001):
        save({"ids": torch.tensor([token], dtype=torch.int16)}, f"{name}.{suffix}")
        np.save(name, np.int16([token]))
    assert run(f"compare x.{suffix} y.{suffix} --raw-dtype bfloat16")[0] == 1
    assert compared("x.npy y.npy --raw-dtype bfloat16")[1]["dtype"] == "bfloat16"


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_unsigned_integers_differ_by_one_at_any_size(bits):
    for top in (2**bits - 1, 2 ** (bits - 1) - 1):
        x, y = (np.array([0, top - less], f"uint{bits}") for less in (0, 1))
        safetensors.torch.save_file({"w": torch.from_numpy(x)}, "x.safetensors")
        torch.save({"w": torch.from_numpy(y)}, "y.pt")
        assert run("compare x.safetensors x.safetensors")[0] == 0
        code, report = compared("x.safetensors:w y.pt:w")
        assert (code, report["dtype"]) == (1, f"uint{bits}")
        assert report["worst_element"] == {"index": [1], "got": top, "expected": top - 1}


@pytest.mark.parametrize(
    "suffix, save", {"safetensors": safetensors.torch.save_file, "pt": torch.save}.items()
)
def test_mx_types_are_decoded(suffix, save):
    for name, last in ("x", 0x7F), ("y", 0x7E):
        data = torch.tensor([[0x21, last]], dtype=torch.uint8)
        codes, scales = data.view(torch.float4_e2m1fn_x2), data.clone().view(torch.float8_e8m0fnu)
        save({"codes": codes, "scales": scales}, f"{name}.{suffix}")
    np.savez("values", codes=[[0.5, 1, -6, 6]], scales=[[2.0**-94, 1]])
    assert run(f"compare x.{suffix} values.npz")[0] == 0
    assert compared(f"x.{suffix} y.{suffix}")[1]["text"].endswith("fail: 0 of 2 tensors match")


@pytest.mark.parametrize("line", ["x.bin y.bin --dtype", "x.npy y.npy --raw-dtype"])
def test_packed_codes_are_not_read_as_one_to_a_byte(line):
    for name, byte in ("x", 0x61), ("y", 0xE1):
        np.uint8([byte]).tofile(f"{name}.bin")
        np.save(name, np.uint8([byte]))
    assert [run(f"compare {line} {x}")[0] for x in ("e2m1fn", "e2m3fn")] == [2, 2]
    code, report = compared(f"{line} float4_e2m1fn_x2")
    assert (code, report["worst_element"]) == (1, {"index": [1], "got": 4, "expected": -4})


def test_six_bit_floats_are_decoded():
    entry = {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]}
    header = json.dumps({"w": entry}).encode()
    codes = (0o77_01_20_10).to_bytes(3, "little")
    Path("x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + codes)
    np.save("values", [1, 2, 0.125, -7.5])
    assert run("compare x.safetensors values.npy")[0] == 0


@pytest.mark.parametrize(
    "kind, tol", {"BF16": 0.004, "Q8_0": 0.01, "Q4_0": 0.15, "MXFP4": 0.2}.items()
)
def test_quantised_gguf_is_decoded(model, kind, tol):
    save_gguf(model, "x.gguf", gguf.GGMLQuantizationType[kind])
    torch.save(model, "y.pt")
    assert [run(f"compare x.gguf y.pt --tol {x}")[0] for x in (tol, tol / 10)] == [0, 1]


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.float16),
        (torch.float32, torch.float64),
        (torch.float8_e4m3fn, torch.bfloat16),
        (torch.complex64, torch.complex128),
        (torch.int8, torch.int64),
        (torch.uint16, torch.int32),
    ],
)
def test_either_side_may_be_the_wider(dtypes):
    x = torch.rand(16, 64, dtype=torch.float64) * 20
    wrong = x.clone()
    wrong[3, 4] = 100
    torch.save(x.to(dtypes[0]), "narrow.pt")
    torch.save(x.to(dtypes[1]), "wide.pt")
    torch.save(wrong.to(dtypes[1]), "wrong.pt")
    for order in ("narrow.pt {}.pt", "{}.pt narrow.pt"):
        assert compared(order.format("wide"))[0] == 0
        assert compared(order.format("wide") + " --allow-wider-reference")[0] == 0
        assert compared(order.format("wide") + " --same-dtype")[1]["mismatch"] == "dtype"
        code, report = compared(order.format("wrong"))
        assert (code, report["worst_element"]["index"]) == (1, [3, 4])


@pytest.mark.parametrize("order", ["{}.pt exact.pt", "exact.pt {}.pt"])
def test_the_coarser_side_has_the_bias_and_the_far_element(order):
    x = torch.randn(64, 4096)
    far = x.bfloat16()
    far[3, 4] += 0.3
    torch.save(x, "exact.pt")
    torch.save(x.bfloat16(), "rounded.pt")
    torch.save((x.view(torch.int32) & -0x10000).view(torch.float32).bfloat16(), "cut.pt")
    torch.save(far, "far.pt")
    assert compared(order.format("rounded") + " --max-bias-ulps 0.1")[0] == 0
    code, report = compared(order.format("cut"))
    assert (code, round(report["bias_ulps"], 1), "were cut" in report["text"]) == (0, 0.5, True)
    code, out, _ = run(f"compare {order.format('cut')} --max-bias-ulps 0.1")
    assert code == 1 and "exceeds --max-bias-ulps 0.1" in out
    assert compared(order.format("far"))[1]["mismatch"] == "element"


def test_the_bias_of_an_mx_type_is_not_measured():
    np.uint8([127, 128]).tofile("x.bin")
    np.save("y", [1, 2.1])
    line = "x.bin y.npy --dtype e8m0fnu --tol 0.1"
    code, report = compared(line)
    assert (code, report["bias_ulps"]) == (0, "nan")
    assert compared(f"{line} --max-bias-ulps 0.1")[0] == 2


def test_a_wider_output_is_named_as_the_output():
    np.save("x", np.zeros(4))
    np.save("y", np.ones(4, np.float32))
    code, report = compared("x.npy y.npy")
    assert (code, report["dtype"], report["worst_element"]["got"]) == (1, "float64", 0)
    assert "the output is zero" in report["text"] and "got 0, expected 1" in report["text"]


def test_a_wider_output_keeps_its_digits_and_its_mask():
    np.save("x", np.float32([1 + 2**-20, -1e9]))
    torch.save(torch.tensor([1, -1e9], dtype=torch.float16), "y.pt")
    assert run("compare x.npy y.pt --mask-value=-1e9")[0] == 0
    assert run("compare x.npy y.pt --mask-value=-1e9 --tol 0")[0] == 1
    assert run("compare x.npy y.pt")[0] == 1
    np.save("ids", [1, -(10**9)])
    assert compared("x.npy ids.npy")[1]["mismatch"] == "dtype"


def test_the_manuals_commands_pass(product, model):
    a, b, c = product
    for name, x in zip("abc", product, strict=True):
        np.save(name, x)
        x.tofile(f"{name}.bin")
    np.savez("dump", x=a, y=c + b[0], bias=b[0])
    safetensors.torch.save_file({"up.weight": torch.from_numpy(b.T.copy())}, "model.safetensors")
    c.astype(ml_dtypes.bfloat16).tofile("out.bin")
    np.save("ref", c)
    save_dumps(model, "npu_dumps")
    save_dumps(model, "cpu_dumps")
    torch.save({"state_dict": {f"module.{k}": x for k, x in model.items()}}, "trained.pt")
    save_shards(model, "exported")
    manual = (Path(__file__).parents[2] / "docs/command.md").read_text()
    lines = re.findall(r"^matcheck (.*)", manual, re.MULTILINE)
    assert len(lines) > 5 and {x: run(x)[0] for x in lines} == dict.fromkeys(lines, 0)


class Stage(enum.Enum):
    TRAIN = 1


class Settings(dict):
    pass


class History(list):
    pass


class Weighty(torch.Tensor):
    pass


class Holder:
    def __init__(self, x):
        self.x, self.itself = x, self

    def __setstate__(self, state):
        Path("unpickled").touch()


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_found_in_objects_whose_classes_never_run(zipped):
    def save(path, x):
        holders = {
            "by_stage": {Stage.TRAIN: x},
            "defaultdict": collections.defaultdict(list, x=x),
            "deque": collections.deque([x]),
            "history": History([x]),
            "holder": Holder(x),
            "narrow": x.numpy().astype(ml_dtypes.bfloat16),
            "pair": Pair(1, x),
            "settings": Settings(x=x),
            "sorted": x.sort(),
        }
        plain = {"version": torch.__version__, "steps": range(3), "stage": Stage.TRAIN}
        content = holders | plain | {"empty": np.zeros((0, 2))}
        torch.save(content, path, _use_new_zipfile_serialization=zipped)
        return list(holders)

    holders = save("x.pt", torch.ones(2))
    save("y.pt", torch.zeros(2))
    assert run("compare x.pt x.pt")[0] == 0
    code, report = compared("x.pt y.pt")
    failed = [x.split(".")[0] for x, y in report["tensors"].items() if y["verdict"] == "fail"]
    assert (code, failed, report["only_in_output"]) == (1, holders, [])
    assert {"stage", "steps", "version"} < report["skipped"].keys()
    assert not Path("unpickled").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_files_that_cannot_be_read_say_why():
    x = torch.ones(2)
    torch.save(x, "newer.pt", pickle_protocol=4)
    torch.save(x.as_subclass(Weighty), "subclass.pt")
    torch.jit.script(torch.nn.Linear(2, 2)).save("script.pt")
    np.save("e5m2", np.ones(2, ml_dtypes.float8_e5m2))
    Path("pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with open("twice.npy", "wb") as file:
        np.save(file, x.numpy())
        np.save(file, x.numpy())
    for name, words in {
        "newer.pt": "default pickle_protocol",
        "subclass.pt": "a subclass of Tensor",
        "script.pt": "TorchScript",
        "e5m2.npy": "save it as uint8",
        "pointer.safetensors": "truncated or damaged",
        "twice.npy": "a second array follows",
    }.items():
        code, _, error = run(f"compare {name} {name}")
        assert code == 2 and words in error, error


def test_padding_after_an_array_is_ignored():
    np.save("plain.npy", np.arange(5.0))
    Path("padded.npy").write_bytes(Path("plain.npy").read_bytes().ljust(512, b"\0"))
    assert run("compare padded.npy plain.npy")[0] == 0


@pytest.mark.parametrize(
    "files",
    [
        ["model.fp16.safetensors"],
        ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.fp16.safetensors"],
        ["model.safetensors", "model.fp16-00001-of-00001.safetensors"],
        ["model-00001-of-00001.safetensors", "consolidated.safetensors"],
        ["consolidated.safetensors"],
    ],
)
def test_a_folder_with_several_forms_of_a_model_stands_for_the_best(files):
    Path("hub").mkdir()
    for rank, name in enumerate(files):
        safetensors.torch.save_file({"w": torch.full([2], rank + 1.0)}, f"hub/{name}")
    np.savez("best", w=np.ones(2))
    code, report = compared("hub best.npz")
    assert (code, report["unread_files"]) == (0, [f"hub/{x}" for x in files[1:]])


def test_negative_values_need_no_equals_sign():
    np.float32([[1, -1e9]]).tofile("x.bin")
    for mask in ("-1e9", "-inf", "-.5"):
        assert run(f"compare x.bin x.bin --dtype f32 --shape -1,2 --mask-value {mask}")[0] == 0


@pytest.mark.parametrize(
    "output, reference, flags, text",
    [
        (
            np.uint16([7, 9]),
            np.int64([7, 8]),
            "--atol 0.5",
            "fail: compare u16[2] with i64: elements lie outside --rtol 0 and --atol 0.5\n"
            "  relative error 0.0941, worst row [] 0.0941; "
            "the smallest --tol that passes is 0.0941\n"
            "  1 of 2 elements are outside --rtol and --atol; the worst is [1]: got 9, expected 8",
        ),
        (
            np.complex128([0]),
            np.complex64([0.1 + 2j]),
            "--tol 0.5",
            "fail: compare complex128[1] with complex64: the relative error exceeds --tol 0.5\n"
            "  relative error inf, worst row [] inf; "
            "no --tol passes where the output is zero, but --atol can\n"
            "  1 of 1 elements differ; the worst is [0]: got (0, 0), expected (0.100000001, 2)",
        ),
        (np.uint32(1), np.float16(1), "", "fail: compare u32[]: the reference has dtype f16"),
    ],
)
def test_the_text_names_flags_and_what_the_files_hold(output, reference, flags, text):
    np.save("x", output)
    np.save("y", reference)
    assert run(f"compare x.npy y.npy {flags}")[1] == f"{text}\n"
