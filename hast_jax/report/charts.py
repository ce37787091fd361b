"""The geometry of a line chart, which the template draws as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 400, 180
MOST_POINTS = 300

Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: dict[str, list[list[float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    width: int = WIDTH
    height: int = HEIGHT


def line_chart(title: str, x_label: str, lines: Mapping[str, Points]) -> Chart | None:
    thinned = {name: _thinned(np.array(points)) for name, points in lines.items() if len(points)}
    if not thinned:
        return None
    xs, ys = map(_ticks, np.concatenate(list(thinned.values())).T)

    def placed(points: np.ndarray) -> np.ndarray:
        shares = (points - (xs[0], ys[0])) / (xs[-1] - xs[0], ys[-1] - ys[0])
        return np.round(shares * (WIDTH, -HEIGHT) + (0, HEIGHT), 1)

    return Chart(
        title,
        x_label,
        {name: placed(points).tolist() for name, points in thinned.items()},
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
