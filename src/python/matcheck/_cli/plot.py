"""Pictures of where the errors are. All batches are laid over each other."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from matcheck._conversions import Array
from matcheck._reports import Report
from matcheck._text import printable

_MAX_CELLS = 256
_MAX_TITLE = 70
_LARGEST = np.finfo(np.float64).max


def _matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def _draw(title: str, cells: Array, cell: tuple[int, int], label: str, top: float) -> Any:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="column", ylabel="row")
    axes.set_title(ascii(printable(title))[1:-1][:_MAX_TITLE], parse_math=False)
    image = axes.imshow(
        cells,
        cmap=colormaps["Reds"].with_extremes(bad="blue"),
        vmin=0,
        vmax=top or 1,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, cells.shape[1] * cell[1] - 0.5, cells.shape[0] * cell[0] - 0.5, -0.5),
    )
    figure.colorbar(image, label=label)
    return axes


def plot_report(path: Path, report: Report) -> None:
    rows, columns = _matrix_shape(report.shape)
    cells, cell = np.zeros((1, 1)), (max(rows, 1), max(columns, 1))
    if report.diagnosis is not None and report.diagnosis.map:
        levels = {".": 0, "+": 0.5, "#": 1}
        cells = np.array([[levels[mark] for mark in row] for row in report.diagnosis.map])
        cell = report.diagnosis.cell_shape
    label = "wrong elements: none (0), some (0.5), half or more (1)"
    axes = _draw(f"{report.operation}: {report.verdict}", cells, cell, label, top=1)
    for finding in report.findings:
        row, column = (0, 0, *finding.index)[-2:]
        axes.plot(column, row, "kx")
    axes.figure.savefig(path, format="png")


def largest_differences(output: Array, reference: Array) -> tuple[Array, tuple[int, int]]:
    """The largest |difference| in each cell of a grid, and a cell's shape."""
    if output.shape != reference.shape or output.size == 0:
        return np.full((1, 1), np.nan if output.shape != reference.shape else 0), (1, 1)
    output, reference = np.atleast_2d(output, reference)
    rows, columns = _matrix_shape(output.shape)
    height, width = -(-rows // _MAX_CELLS), -(-columns // _MAX_CELLS)
    wide = np.complex128 if "c" in (output.dtype.kind, reference.dtype.kind) else np.float64
    bands = []
    for first in range(0, rows, height):
        got, expected = (
            x[..., first : first + height, :].astype(wide) for x in (output, reference)
        )
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.where(got == expected, 0, np.abs(got - expected))
            errors[np.isinf(errors) & np.isfinite(got) & np.isfinite(expected)] = _LARGEST
            by_column = errors.reshape(-1, columns).max(axis=0)
            bands.append(np.maximum.reduceat(by_column, np.arange(0, columns, width)))
    return np.array(bands), (height, width)


def plot_differences(path: Path, title: str, output: Array, reference: Array) -> None:
    cells, cell = largest_differences(output, reference)
    top = float(cells.max(initial=0, where=np.isfinite(cells)))
    unit = ""
    # Matplotlib overflows on a scale near either end of f64.
    if top > 0 and abs(math.log10(top)) > 100:
        cells, top, unit = cells / top, 1, f" / {top:.3g}"
    label = f"largest |difference|{unit}; blue where it is not finite"
    _draw(title, cells, cell, label, top).figure.savefig(path, format="png")
