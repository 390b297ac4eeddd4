"""How often planted bugs are caught, beside `torch.testing.assert_close` at its defaults.

That gets the f64 result, rounded to the dtype. matcheck gets prepared weights and no reference.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from convolution_cases import Case, make_case
from rival import is_close

import matcheck as mc

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
Kernel = Callable[[Case], torch.Tensor]


def with_one_element(change: Callable[[torch.Tensor, float], torch.Tensor]) -> Kernel:
    """`change` gets the element and the output's rms."""

    def kernel(case: Case) -> torch.Tensor:
        output = case.run()
        index = tuple(map(random.randrange, output.shape))
        output[index] = change(output[index], output.float().square().mean().sqrt().item())
        return output

    return kernel


def edge_padding(case: Case) -> torch.Tensor:
    return F.conv2d(F.pad(case.x, (1, 1, 1, 1), "replicate"), case.weight, case.bias)


def last_channel_dropped(case: Case) -> torch.Tensor:
    return replace(case, x=case.x[:, :-1], weight=case.weight[:, :-1]).run()


def one_term_dropped(case: Case) -> torch.Tensor:
    weight = case.weight.clone()
    weight[tuple(map(random.randrange, weight.shape))] = 0
    return replace(case, weight=weight).run()


def channels_swapped(case: Case) -> torch.Tensor:
    output = case.run()
    pair = random.sample(range(output.shape[1]), 2)
    output[:, pair] = output[:, pair[::-1]]
    return output


def halves_rounded(case: Case) -> torch.Tensor:
    first, second = (
        replace(case, x=case.x[:, half], weight=case.weight[:, half], bias=bias).run().bfloat16()
        for half, bias in ((slice(32), case.bias), (slice(32, None), None))
    )
    return (first + second).to(case.x.dtype)


def inputs_cut(case: Case) -> torch.Tensor:
    """Drops the last three bits of the activations."""
    bits = case.x.view(torch.int32 if case.x.dtype.itemsize == 4 else torch.int16)
    return replace(case, x=(bits & ~7).view(case.x.dtype)).run()


KERNELS: dict[str, Kernel] = {
    "none: PyTorch's own result": Case.run,
    "padding repeats the edge": edge_padding,
    "kernel flipped": lambda case: replace(case, weight=case.weight.flip(-1)).run(),
    "last input channel dropped": last_channel_dropped,
    "one weight dropped": one_term_dropped,
    "two output channels swapped": channels_swapped,
    "two halves of the sum added in bf16": halves_rounded,
    "inputs lose their last 3 bits": inputs_cut,
    "all outputs 1% too large": lambda case: case.run() * 1.01,
    "one NaN": with_one_element(lambda x, _: x * torch.nan),
    "one element off by 0.1 rms": with_one_element(lambda x, rms: x + 0.1 * rms),
    "one element off by 0.01 rms": with_one_element(lambda x, rms: x + 0.01 * rms),
    "one element off by 0.001 rms": with_one_element(lambda x, rms: x + 0.001 * rms),
    "one element off by 0.00003 rms": with_one_element(lambda x, rms: x + 3e-5 * rms),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    trials = parser.parse_args().trials
    torch.set_num_threads(1)
    torch.manual_seed(1)
    random.seed(1)

    caught: Counter[tuple[str, torch.dtype, int]] = Counter()
    for dtype in DTYPES:
        for _ in range(trials):
            case = make_case((1, 64, 14, 14), (64, 64, 3, 3), dtype, padding=1)
            prepared = case.operation(case.prepare())
            reference = case.to(torch.float64).run().to(dtype)
            for name, kernel in KERNELS.items():
                output = kernel(case)
                verdicts = (
                    mc.verify(prepared, output).ok,
                    mc.verify(prepared, output, depth="exhaustive").ok,
                    is_close(output, reference),
                )
                caught.update((name, dtype, way) for way, ok in enumerate(verdicts) if not ok)

    print("Percent caught: screen / exhaustive / assert_close\n")
    print("| Bug | f32 | f16 | bf16 |\n|---|---|---|---|")
    for name in KERNELS:
        cells = (
            " / ".join(f"{100 * caught[name, dtype, way] / trials:.0f}" for way in range(3))
            for dtype in DTYPES
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
