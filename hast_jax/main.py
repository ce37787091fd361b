"""Visual dialog with HACAN, History-Advantage Sequence Training and the Synergistic Network."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence

from hast_jax import runtime
from hast_jax.errors import StoppedError, UserError

SPLITS = ("train", "val", "test")
WITHOUT_JAX = ("score", "compare")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hast-jax", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "run or resume a recipe, then evaluate (the default command)")
    train.add_argument("--workdir", required=True, help="the run folder")
    prepare = command("prepare", "check and convert the data, without training")
    for configured in (train, prepare):
        configured.add_argument(
            "--config",
            required=True,
            metavar="CONFIG[:small]",
            help="a file, or a shipped config's name; override its keys with --config.KEY=VALUE",
        )

    prepare.add_argument("--split", action="append", choices=SPLITS, help="default: all at hand")
    prepare.add_argument("--check_only", action="store_true", help="do not convert the features")

    evaluate = command("evaluate", "score a run or an ensemble, and write the EvalAI file")
    generate = command("generate", "answer a split's questions by beam search, without candidates")
    for trained, workdir in (
        (evaluate, "the run folder; repeat it for an ensemble"),
        (generate, "a run with the generative decoder"),
    ):
        add = trained.add_argument
        add("--workdir", required=True, action="append", help=workdir)
        add("--split", choices=SPLITS, default="val")
        add("--phase", default="", help="default: the last one trained")
        add("--checkpoint", choices=("best", "latest"), default="best")
        add("--output", default="", help="default: a folder in WORKDIR/evaluation")
        add(
            "--withhold",
            choices=("history", "answers", "image"),
            default="",
            help="hide it from the model",
        )
        for key in ("source_dir", "data_dir", "features", "version"):
            add(f"--{key}", default="", help=f"in place of the run's data.{key}")
    for distributed in (train, evaluate):
        add = distributed.add_argument_group("several hosts").add_argument
        add("--distributed", action="store_true", help="join the others of a TPU pod or Slurm job")
        add("--coordinator", default="", metavar="HOST:PORT", help="or name process 0's address,")
        add("--num_processes", type=_positive, help="the number of processes,")
        add("--process_id", type=int, help="and this one's, from 0")
    generate.add_argument("--beam_width", type=_positive, default=15)
    generate.add_argument("--limit", type=_positive, help="only the split's first LIMIT dialogs")

    score = command("score", "check an EvalAI file and compute its metrics")
    score.add_argument("--dialogs", required=True, help="the split's JSON or zip")
    score.add_argument("--ranks", required=True, help="the EvalAI file")
    score.add_argument("--dense", help="dense annotations, for NDCG")

    add = command("extract", "turn folders or zips of images into a feature file").add_argument
    add("--images", required=True, action="append", help="a folder or a zip; repeat it for more")
    add("--output", required=True, metavar="FILE.h5")
    add("--backbone", choices=("dinov2-small", "dinov2-base", "vgg16"), default="dinov2-small")
    add("--layer", choices=("pool5", "fc7"), help="of vgg16; default: pool5")
    add("--weights", metavar="FOLDER", help="default: download them from huggingface.co")
    add("--batch_size", type=_positive, help="over all devices; the default suits their kind")
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        argv = ["train", *argv]
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if others and "config" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.overrides = others
    if "coordinator" in arguments:
        address, count, index = arguments.coordinator, arguments.num_processes, arguments.process_id
        if (address or count or index is not None) and not (address and index in range(count or 0)):
            parser.error("--coordinator goes with --num_processes N and --process_id 0 to N - 1")
        arguments.distributed |= bool(address)
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Prints the command's result as JSON, and returns the exit status."""
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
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
        print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
