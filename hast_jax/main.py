"""Visual dialog with HACAN, History-Advantage Sequence Training and the Synergistic Network."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence

from hast_jax import runtime
from hast_jax.commands import flags
from hast_jax.errors import StoppedError, UserError

WITHOUT_JAX = ("score", "compare")


def main(argv: Sequence[str] | None = None) -> int:
    """Prints the command's result as JSON, and returns the exit status."""
    arguments = flags.parse(list(sys.argv[1:] if argv is None else argv), __doc__)
    status = _run(arguments)
    if status and getattr(arguments, "distributed", False):
        sys.stderr.flush()
        os._exit(status)  # An orderly exit would wait for hosts that are waiting for this one.
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        if arguments.command not in WITHOUT_JAX:
            runtime.restart_with_huge_pages()
            runtime.configure()
        # Imported late, so that --help and score start without JAX.
        if getattr(arguments, "distributed", False):
            runtime.reserve_standard_output()
            place = arguments.coordinator, arguments.num_processes, arguments.process_id
            importlib.import_module("hast_jax.hosts").join(*place)
        result = importlib.import_module(f"hast_jax.commands.{arguments.command}").run(arguments)
    except (UserError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except StoppedError as stop:
        print(f"Stopped. {stop} The same command goes on from there.", file=sys.stderr)
        return 128 + stop.signal
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from what was saved.", file=sys.stderr)
        return 130
    if result is not None:
        print(json.dumps(result), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
