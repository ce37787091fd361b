"""Progress goes to standard error, so that standard output holds results alone."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(*args: Any, **kwargs: Any) -> "tqdm[Any]":
    """A bar with the time remaining. A log file gets an update every 30 seconds."""
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(*args, mininterval=interval, maxinterval=60, delay=interval, leave=False, **kwargs)
