"""The geometry of a line chart, which the template draws as SVG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 400, 180
MOST_POINTS = 300


class Line(NamedTuple):
    name: str
    colour: int
    run: int  # Each run has its own pattern of dashes.
    points: list[list[float]]


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    width: int = WIDTH
    height: int = HEIGHT


def line_chart(title: str, x_label: str, y_label: str, lines: Sequence[Line]) -> Chart | None:
    thinned = [(line, _thinned(np.array(line.points))) for line in lines if line.points]
    if not thinned:
        return None
    xs, ys = map(_ticks, np.concatenate([points for _, points in thinned]).T)

    def placed(points: np.ndarray) -> np.ndarray:
        shares = (points - (xs[0], ys[0])) / (xs[-1] - xs[0], ys[-1] - ys[0])
        return np.round(shares * (WIDTH, -HEIGHT) + (0, HEIGHT), 1)

    return Chart(
        title,
        x_label,
        y_label,
        [line._replace(points=placed(points).tolist()) for line, points in thinned],
        [(placed(np.array([x, ys[0]]))[0], f"{x:g}") for x in xs],
        [(placed(np.array([xs[0], y]))[1], f"{y:g}") for y in ys],
    )


def _thinned(points: np.ndarray) -> np.ndarray:
    parts = np.array_split(points, min(len(points), MOST_POINTS))
    return np.array([part.mean(axis=0) for part in parts])


def _ticks(values: np.ndarray) -> np.ndarray:
    """Returns round numbers that enclose the values."""
    rough = (np.ptp(values) or abs(values[0]) or 1) / 5.001
    step = min(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    low = np.floor(values.min() / step)
    return step * np.arange(low, max(np.ceil(values.max() / step - 1e-6), low + 1) + 1)
