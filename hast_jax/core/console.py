"""Progress goes to standard error, so that standard output holds results alone."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from hast_jax.core.streams import write_message

_LOG_FORMAT = "{desc}: {n_fmt} of {total_fmt}, {remaining} left{postfix}"


class _LoggedProgress(tqdm):
    """Whole lines, since a file cannot redraw a bar."""

    def __init__(self, items: Iterable[Any], *arguments: Any, **options: Any) -> None:
        super().__init__(items, *arguments, **options)
        self.bar_format = _LOG_FORMAT if self.total else "{desc}: {n_fmt}"

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            say(str(self))


def say(message: str) -> None:
    if sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:
        write_message(message)


def progress(items: Iterable[Any], desc: str, total: int | None = None, **options: Any) -> tqdm:
    """Returns a bar with the time remaining. A log file gets a line every 30 seconds."""
    if sys.stderr.isatty():
        return tqdm(items, desc, total, leave=False, mininterval=0.5, delay=0.5, **options)
    options |= {"mininterval": 30, "maxinterval": 60, "delay": 30}
    return _LoggedProgress(items, desc, total, leave=False, **options)
