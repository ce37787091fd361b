"""Visual dialog with HACAN, History-Advantage Sequence Training and the Synergistic Network."""

import argparse
import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence

from hast_jax.commands import flags
from hast_jax.core import runtime, streams
from hast_jax.core.bucket_errors import reaching_buckets
from hast_jax.errors import StoppedError, UserError, fitting_in_memory, fitting_weights

WITHOUT_JAX = ("score", "compare")
WITHOUT_DEVICES = (*WITHOUT_JAX, "prepare", "table")
_LESS_MEMORY = {
    "train": "Lower model.hidden_size or batch_size, or raise accumulation_steps.",
    "extract": "Lower --batch_size.",
    "generate": "Lower --limit.",
    "report": "Lower --limit or --tampered.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Prints the command's result as JSON, and returns the exit status."""
    streams.open_missing()
    arguments = argparse.Namespace()
    try:
        try:
            arguments = flags.parse(list(sys.argv[1:] if argv is None else argv), __doc__)
        finally:
            streams.write_output("")  # This flushes the text of --help.
        _run(arguments)
        return 0
    except BrokenPipeError:  # The reader has left, as `head` does.
        status = 128 + signal.SIGPIPE
    except (UserError, OSError, FloatingPointError) as error:
        streams.write_message(f"error: {error}")
        status = 1
    except StoppedError as stop:
        streams.write_message(f"Stopped. {stop} The same command goes on from there.")
        status = 128 + stop.signal
    except KeyboardInterrupt:
        streams.write_message("Interrupted. The same command goes on from what was saved.")
        status = 128 + signal.SIGINT
    if getattr(arguments, "distributed", False):
        os._exit(status)  # An orderly exit would wait for hosts that are waiting for this one.
    return status


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command not in WITHOUT_JAX:
        runtime.restart_with_huge_pages()
        runtime.configure()
    # Imported late, so that --help and score start without JAX.
    if getattr(arguments, "distributed", False):
        runtime.reserve_standard_output()
        place = arguments.coordinator, arguments.num_processes, arguments.process_id
        importlib.import_module("hast_jax.core.hosts").join(*place)
    elif arguments.command not in WITHOUT_DEVICES:
        importlib.import_module("hast_jax.core.accelerators").require_requested()
    less_memory = _LESS_MEMORY.get(arguments.command, "Close other programs.")
    with fitting_in_memory(less_memory), fitting_weights(), reaching_buckets():
        result = importlib.import_module(f"hast_jax.commands.{arguments.command}").run(arguments)
    if result is not None:
        streams.write_output(f"{json.dumps(result)}\n")


if __name__ == "__main__":
    sys.exit(main())
