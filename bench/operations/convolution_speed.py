"""The time and memory of checking convolutions, beside PyTorch's for computing them.

Each check directly follows its convolution, on one thread. Times are medians.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from convolution_cases import Case, channels_last, make_case

import matcheck as mc

# Input channels, output channels, kernel, stride, the input's side and groups.
Layer = tuple[int, int, int, int, int, int]


def resnet50() -> Counter[Layer]:
    layers = [(3, 64, 7, 2, 224, 1)]
    channels, side = 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            layers += [
                (channels, width, 1, 1, side, 1),
                (width, width, 3, stride, side, 1),
                (width, 4 * width, 1, 1, side // stride, 1),
            ]
            if block == 0:
                layers.append((channels, 4 * width, 1, stride, side, 1))
            channels, side = 4 * width, side // stride
    return Counter(layers)


def case_of(layer: Layer, images: int, is_channels_last: bool) -> Case:
    inputs, outputs, kernel, stride, side, groups = layer
    case = make_case(
        (images, inputs, side, side),
        (outputs, inputs // groups, kernel, kernel),
        has_bias=False,
        stride=stride,
        padding=kernel // 2,
        groups=groups,
    )
    case.x.relu_()
    if not is_channels_last:
        return case
    return replace(case, x=channels_last(case.x), weight=channels_last(case.weight))


def seconds(case: Case, repeats: int) -> tuple[float, float]:
    """Of the convolution and of its check."""
    weight = case.prepare()
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        output = case.run()
        middle = time.perf_counter()
        report = mc.verify(case.operation(weight), output)
        times.append((middle - start, time.perf_counter() - middle))
        if not report:
            raise AssertionError(report.text)
    kernel, check = map(statistics.median, zip(*times[1:], strict=True))
    return kernel, check


def line(label: str, kernel: float, check: float) -> str:
    return f"{label:52}{1e3 * kernel:9.2f} ms{1e3 * check:9.2f} ms{check / kernel:9.1%}"


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def print_memory(side: int) -> None:
    """What the first check of a process adds to its resident memory."""
    case = case_of((64, 64, 3, 1, side, 1), 1, False)
    output, weight = case.run(), case.prepare()
    before = resident_bytes()
    mc.assert_verified(case.operation(weight), output, depth="screen")
    grown = (resident_bytes() - before) / 2**20
    print(f"side {side}: the output takes {output.nbytes / 2**20:.1f} MiB, the check {grown:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--layers", action="store_true", help="print each of ResNet-50's")
    parser.add_argument("--memory", type=int, metavar="SIDE", help="measure only that")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    if arguments.memory:
        return print_memory(arguments.memory)

    for is_last, name in ((False, "channels first"), (True, "channels last")):
        kernels = checks = 0.0
        for layer, count in resnet50().items():
            kernel, check = seconds(case_of(layer, arguments.images, is_last), arguments.repeats)
            kernels += count * kernel
            checks += count * check
            if arguments.layers:
                print(line(f"  {count} x {layer}", kernel, check))
        print(line(f"ResNet-50, {name}", kernels, checks))
        others = {
            "64 to 64, 3 x 3, 100 x 100": (64, 64, 3, 1, 100, 1),
            "64 to 64, 3 x 3, 316 x 316": (64, 64, 3, 1, 316, 1),
            "depthwise 144, 3 x 3, 56 x 56": (144, 144, 3, 1, 56, 144),
        }
        for label, layer in others.items():
            print(line(f"{label}, {name}", *seconds(case_of(layer, 1, is_last), 5)), flush=True)
    for side in (100, 316):
        subprocess.run([sys.executable, __file__, "--memory", str(side)], check=True)
    return None


if __name__ == "__main__":
    main()
