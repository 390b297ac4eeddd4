"""Measures grouped_mm, scaled, activated and mixed dtypes: cost, false alarms and detection."""

import argparse
import itertools
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from rival import is_close

import matcheck as mc

Case = tuple[mc.Operation, torch.Tensor]
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
KINDS = ["normal", "positive", "constant", "periodic", "sparse", "outliers", "cancelling"]
KINDS += ["tiny", "huge"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
FUNCTIONS: dict[Activation, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


def operands(kind: str, dtype: torch.dtype, m: int, k: int, n: int) -> tuple[torch.Tensor, ...]:
    a, b = torch.randn(m, k), torch.randn(k, n)
    if kind == "positive":
        a, b = a.abs(), b.abs()
    elif kind == "constant":
        a, b = torch.rand(m, 1).expand(m, k), torch.full((k, n), 0.3)
    elif kind == "periodic":
        a, b = torch.rand(m, 1).expand(m, k), torch.tensor([0.1, 0.2, 0.4, -0.7]).repeat(k // 4)
        b = b[:, None] * torch.rand(n)
    elif kind == "sparse":
        a, b = a * (torch.rand(m, k) < 0.1), b * (torch.rand(k, n) < 0.3)
    elif kind == "outliers":
        a[:, ::17] *= 20
        b[:, ::13] *= 20
    elif kind == "cancelling":
        a[:, k // 2 :], b[k // 2 :] = a[:, : k // 2], -b[: k // 2]
    elif kind != "normal":
        limits = torch.finfo(dtype)
        size = limits.tiny**0.5 if kind == "tiny" else (limits.max / 1e4 / k) ** 0.5
        a, b = a * size, b * size
    return a.to(dtype).contiguous(), b.to(dtype).contiguous()


def product(a: torch.Tensor, b: torch.Tensor, is_fused: bool) -> torch.Tensor:
    result = a.float() @ b.float()
    return result if is_fused else result.to(a.dtype)


def grouped(kind: str, dtype: torch.dtype, m: int) -> Case:
    a, b = operands(kind, dtype, m, 64, 8 * 96)
    experts = b.reshape(64, 8, 96).transpose(0, 1)
    ends = [*sorted(random.choices(range(m), k=7)), m]
    parts = a.tensor_split(ends[:-1])
    c = torch.cat([product(x, w, False) for x, w in zip(parts, experts, strict=True)])
    weights = experts if random.random() < 0.5 else mc.prepare_mm(experts)
    return mc.grouped_mm(a, weights, torch.tensor(ends)), c


def scaled(kind: str, dtype: torch.dtype, m: int) -> Case:
    a, b = operands(kind, dtype, m, 64, 96)
    factors = torch.randn(random.choice([(m, 1), (96,)]))
    c = product(a, b, random.random() < 0.5)
    return mc.scaled(mc.mm(a, mc.prepare_mm(b)), factors), (c * factors.to(c.dtype)).to(dtype)


def activated(kind: str, dtype: torch.dtype, m: int) -> Case:
    a, b = operands(kind, dtype, m, 32, 8)
    name = random.choice(list(FUNCTIONS))
    c = FUNCTIONS[name](product(a, b, random.random() < 0.5))
    return mc.activated(mc.mm(a, b), name), c.to(dtype)


def mixed(kind: str, dtype: torch.dtype, m: int) -> Case:
    a, b = operands(kind, dtype, m, 64, 96)
    wide = [x for x in DTYPES if x != torch.float16 or dtype == x or kind not in ("tiny", "huge")]
    b, out = b.to(random.choice(wide)), random.choice(wide)
    c = product(a, b, True)
    bias = (torch.randn(96) * c.double().abs().mean()).to(random.choice(wide))
    return mc.addmm(bias, a, mc.prepare_mm(b)), (c + bias).to(out)


def complex_numbers(kind: str, dtype: torch.dtype, m: int) -> Case:
    wide = torch.float32 if dtype != torch.float16 else torch.float64
    parts = zip(operands(kind, dtype, m, 32, 48), operands(kind, dtype, m, 32, 48), strict=True)
    a, b = (torch.complex(x.to(wide), y.to(wide)) for x, y in parts)
    return mc.mm(a, mc.prepare_mm(b)), a @ b


def count_alarms(rows: int) -> None:
    at_once = 10_000
    for make in (grouped, scaled, activated, mixed, complex_numbers):
        counts: Counter[str] = Counter()
        settings = itertools.cycle(itertools.product(KINDS, DTYPES))
        for kind, dtype in itertools.islice(settings, rows // at_once):
            report = mc.verify(*make(kind, dtype, at_once))
            counts.update({"rows": at_once, "suspects": report.suspect_rows, report.verdict: 1})
            if report.verdict != "pass":
                print(kind, dtype, report)
        print(make.__name__, {str(name): count for name, count in counts.items()}, flush=True)


def planted_bugs(
    dtype: torch.dtype,
) -> Iterator[tuple[str, mc.Operation, torch.Tensor, torch.Tensor]]:
    """Each with its operation, its output, and a reference in f64."""
    a, b = torch.randn(64, 512).to(dtype), (torch.randn(2, 512, 256) / 512**0.5).to(dtype)
    bias, weights = torch.randn(256).to(dtype) / 10, torch.rand(64, 1) / 2 + 0.5
    got, exact = a @ b, a.double() @ b.double()

    experts = mc.grouped_mm(a, b, torch.tensor([30, 64]))
    right = torch.cat([exact[0, :30], exact[1, 30:]])
    yield "grouped_mm: correct", experts, torch.cat([got[0, :30], got[1, 30:]]), right
    yield "grouped_mm: an offset one off", experts, torch.cat([got[0, :31], got[1, 31:]]), right
    short = a[:, :-1] @ b[:, :-1]
    yield (
        "grouped_mm: the last term dropped",
        experts,
        torch.cat([short[0, :30], got[1, 30:]]),
        right,
    )

    routed = mc.scaled(mc.addmm(bias, a, b[0]), weights)
    right = (exact[0] + bias) * weights
    yield "scaled: correct", routed, (got[0] + bias) * weights.to(dtype), right
    yield "scaled: the bias not scaled", routed, (got[0] * weights + bias).to(dtype), right
    yield "scaled: factors 2% off", routed, ((got[0] + bias) * weights * 1.02).to(dtype), right

    gelu, right = mc.activated(mc.mm(a, b[0]), "gelu"), F.gelu(exact[0])
    yield "activated: correct", gelu, F.gelu(got[0]), right
    yield "activated: tanh for erf", gelu, F.gelu(got[0], approximate="tanh"), right
    yield "activated: zero below -3", gelu, F.gelu(got[0]) * (got[0] > -3), right


def count_detections(trials: int) -> None:
    print(f"failures in {trials} trials, as matcheck / assert_close, in", *DTYPES)
    ours: Counter[tuple[str, torch.dtype]] = Counter()
    theirs = ours.copy()
    for dtype, _ in itertools.product(DTYPES, range(trials)):
        for name, operation, output, reference in planted_bugs(dtype):
            ours[name, dtype] += mc.verify(operation, output, depth="exhaustive").verdict == "fail"
            theirs[name, dtype] += not is_close(output, reference)
    for name in dict.fromkeys(name for name, _ in ours):
        print(
            f"| {name} |", " | ".join(f"{ours[name, x]} / {theirs[name, x]}" for x in DTYPES), "|"
        )


def seconds(operation: mc.Operation, output: torch.Tensor) -> float:
    start = time.perf_counter()
    if not mc.verify(operation, output):
        raise RuntimeError("a correct result did not pass")
    return time.perf_counter() - start


def time_checks() -> None:
    for dtype, (experts, m) in itertools.product(DTYPES[::2], [(8, 2048), (8, 256), (64, 2048)]):
        a, w = operands("normal", dtype, m, 2048, 1024)
        c, b = product(a, w, False), w.expand(experts, -1, -1).contiguous()
        ends = torch.tensor([*sorted(random.choices(range(m), k=experts - 1)), m])
        plain, weights = mc.mm(a, mc.prepare_mm(w)), torch.ones(m, 1)
        for name, operation in {
            f"grouped_mm of {experts} experts": mc.grouped_mm(a, mc.prepare_mm(b), ends),
            "scaled": mc.scaled(plain, weights),
        }.items():
            ratio = statistics.median(seconds(operation, c) / seconds(plain, c) for _ in range(41))
            print(f"{dtype}, {m} rows, {name}: {ratio:.2f} times one mm check")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cost", "alarms", "detection"])
    parser.add_argument("--rows", type=int, default=10**7, help="of each operation, for alarms")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    random.seed(1)
    torch.set_num_threads(1)
    if arguments.part == "cost":
        time_checks()
    elif arguments.part == "alarms":
        count_alarms(arguments.rows)
    else:
        count_detections(100)


if __name__ == "__main__":
    main()
