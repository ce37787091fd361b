"""The errors that end a command with a message and no traceback."""

import contextlib
from collections.abc import Iterator

CHANGED_CODE = (
    "The saved weights no longer fit the code of a part of yours. Undo the change to that code, "
    "or train in a new --workdir."
)


class UserError(Exception):
    """Something the user can mend. The message names the cause and the cure."""


class MissingFileError(UserError):
    """A needed file is absent, which prepared data may make up for."""


class StoppedError(Exception):
    """A signal ended training, after a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def is_out_of_memory(error: Exception) -> bool:
    # XLA has no exception type of its own for this.
    signs = ("resource_exhausted", "out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


@contextlib.contextmanager
def fitting_in_memory(cure: str) -> Iterator[None]:
    """Turns a failed allocation, on the host or on a device, into a message with that cure."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"The work does not fit in memory. {cure}") from error


@contextlib.contextmanager
def error_context(place: object) -> Iterator[None]:
    """Puts `place` before the message of an error raised inside."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{place}: {error}") from error


@contextlib.contextmanager
def fitting_weights() -> Iterator[None]:
    """Names the cause when Flax finds a weight missing, or of another shape."""
    try:
        yield
    except Exception as error:
        # The names serve in place of the classes, since commands such as `score` do without Flax.
        if type(error).__name__ not in ("ScopeParamNotFoundError", "ScopeParamShapeError"):
            raise
        raise UserError(f"{CHANGED_CODE} {str(error).partition(' (https')[0]}") from error
