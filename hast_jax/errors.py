"""The errors that end a command with a message and no traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the cure."""


class MissingFileError(UserError):
    """A needed file is absent, which prepared data may make up for."""


class StoppedError(Exception):
    """A signal ended training, after a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
