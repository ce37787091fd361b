"""Standard output and standard error, which may be closed, full or without a reader."""

import contextlib
import os
import sys
from typing import TextIO

from hast_jax.errors import UserError


def open_missing() -> None:
    """Gives a closed stream the null device, or the next file to be opened would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def write_output(text: str) -> None:
    """Raises BrokenPipeError if the reader has left."""
    try:
        if text:
            sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise UserError(f"Cannot write to standard output: {error.strerror}.") from error


def write_message(line: str) -> None:
    """A message that cannot be shown is no reason to lose the work."""
    try:
        # One write keeps the line whole when threads report at the same time.
        print(f"{line}\n", end="", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would fail again on what is buffered, and say so, when it exits."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())
