"""OpenBLAS's time through the preload library, over its time without.

Run it under `matcheck run`, with LD_PRELOAD=libopenblas.so.0.
"""

import ctypes
import statistics
import time
from typing import Any

import numpy as np

ROW_MAJOR, PLAIN = 101, 111
ROUNDS = 11


def ratio(letter: str, size: int, beta: float, *, is_gemv: bool = False) -> tuple[float, float]:
    dtype = {"s": "f", "d": "d", "c": "F", "z": "D"}[letter]
    random = np.random.default_rng(1)
    a, b, c = (random.standard_normal((size, size)).astype(dtype) for _ in "abc")
    scalars = np.array([1, beta], dtype)

    def scalar(index: int) -> Any:
        if letter in "cz":
            return scalars[index:].ctypes
        return (ctypes.c_float if letter == "s" else ctypes.c_double)(scalars[index])

    step = 1 if is_gemv else size
    shape = (PLAIN, size, size) if is_gemv else (PLAIN, PLAIN, size, size, size)
    operands = (scalar(0), a.ctypes, size, b.ctypes, step, scalar(1), c.ctypes, step)

    def seconds(library: ctypes.CDLL) -> float:
        routine = getattr(library, f"cblas_{letter}{'gemv' if is_gemv else 'gemm'}")
        start = time.perf_counter()
        routine(ROW_MAJOR, *shape, *operands)
        return time.perf_counter() - start

    # The whole process's names lead to the hook, which passes the call on to the next library.
    direct, hooked = ctypes.CDLL("libopenblas.so.0"), ctypes.CDLL(None)
    times = [(seconds(direct), seconds(hooked)) for _ in range(ROUNDS)]
    return statistics.median(t for t, _ in times), statistics.median(h / t for t, h in times)


def main() -> None:
    cases = [(letter, 1024, beta, False) for letter in "sdcz" for beta in (0, 0.5)]
    for letter, size, beta, is_gemv in [*cases, ("s", 128, 0, False), ("s", 1024, 0, True)]:
        plain, checked = ratio(letter, size, beta, is_gemv=is_gemv)
        name = f"{letter}{'gemv' if is_gemv else 'gemm'} {size}, beta {beta}"
        print(f"{name:22} {1000 * plain:8.2f} ms  {checked - 1:+.1%}")


if __name__ == "__main__":
    main()
