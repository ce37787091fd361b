"""The command line's flags. Nothing here imports JAX."""

import argparse
import importlib
from collections.abc import Callable
from typing import Any

from hast_jax.commands.config_help import CONFIG_KEYS
from hast_jax.errors import UserError

Add = Callable[..., object]
SPLITS = ("train", "val", "test")


class _OneValue(argparse.Action):
    """Refuses a second value, which argparse would quietly put in the place of the first."""

    def __call__(self, _: Any, namespace: argparse.Namespace, value: Any, flag: Any = None) -> None:
        given = vars(namespace).setdefault("given", {})
        if given.setdefault(self.dest, value) != value:
            raise UserError(f"{flag} takes one value here, but got {given[self.dest]} and {value}.")
        setattr(namespace, self.dest, value)


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since a bare checkout has none."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("hast-jax", importlib.import_module("importlib.metadata").version("hast_jax"))
        parser.exit()


def _refuse_empty(arguments: argparse.Namespace) -> None:
    """An unset shell variable gives an empty value, which would pass for a default."""
    given = vars(arguments).pop("given", {})
    repeatable = {name: value for name, value in vars(arguments).items() if isinstance(value, list)}
    for name, value in (given | repeatable).items():
        if name != "caption" and _holds_empty_text(value):
            raise UserError(f"--{name} is empty. Give it a value.")


def _holds_empty_text(value: object) -> bool:
    return any(map(_holds_empty_text, value)) if isinstance(value, list) else value == ""


def parse(argv: list[str], description: str | None) -> argparse.Namespace:
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv = ["train", *argv]
    parser = argparse.ArgumentParser(prog="hast-jax", description=description)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for define in (
        _train,
        _prepare,
        _extract,
        _evaluate,
        _generate,
        _score,
        _compare,
        _table,
        _chat,
        _report,
        _export,
        _selfcheck,
    ):
        summary, name = define.__doc__, define.__name__.removeprefix("_")
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if define in (_train, _prepare):
            command.epilog, command.formatter_class = (
                CONFIG_KEYS,
                argparse.RawDescriptionHelpFormatter,
            )
        command.register("action", None, _OneValue)
        define(command.add_argument)
    arguments, others = parser.parse_known_args(argv)
    _refuse_empty(arguments)
    if others and "config" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.overrides = others
    if "coordinator" in arguments:
        address, count, index = arguments.coordinator, arguments.num_processes, arguments.process_id
        if (address or count or index is not None) and not (address and index in range(count or 0)):
            parser.error("--coordinator goes with --num_processes N and --process_id 0 to N - 1")
        arguments.distributed |= bool(address)
    return arguments


def _train(add: Add) -> None:
    """run or resume a recipe, then evaluate (the default command)"""
    add("--workdir", required=True, help="the run folder")
    _config(add)
    _hosts(add)


def _prepare(add: Add) -> None:
    """check and convert the data, without training"""
    _config(add)
    add("--split", action="append", choices=SPLITS, help="default: train, val and any test")
    add("--check_only", action="store_true", help="stop before converting the features")


def _extract(add: Add) -> None:
    """turn folders or zips of images into a feature file"""
    add("--images", required=True, action="append", help="a folder or a zip; repeat it for more")
    add("--output", required=True, metavar="FILE.h5")
    backbones = "dinov2-small", "dinov2-base", "vgg16", "detr-resnet-50"
    add("--backbone", choices=backbones, help=f"default: {backbones[0]}")
    add("--model", metavar="NAME", help="or the image tokens of this Idefics3 model, for vlm")
    add("--layer", choices=("pool5", "fc7"), help="of vgg16; default: pool5")
    add("--weights", metavar="FOLDER", help="default: download them from huggingface.co")
    add("--batch_size", type=_positive, help="over all devices; the default suits their kind")


def _evaluate(add: Add) -> None:
    """score a run, an ensemble or a published model, and write the EvalAI file or the guesses"""
    add("--workdir", action="append", default=[], help="a run folder; repeat it for an ensemble")
    add("--model", default="", metavar="NAME", help="or a published Idefics3 or Llama model")
    add("--images", action="append", default=[], help="a folder or zip of photos for --model")
    add("--limit", type=_positive, help="only the first LIMIT dialogs, in order of image id")
    _subsets(add)
    add("--history", choices=("true", "own"), default="true", help="own: its earlier first choices")
    _run_on_split(add)
    add(
        "--combine",
        choices=("sum", "standardize"),
        default="",
        help="an ensemble's scores; default: sum for models of one kind, or else standardize",
    )
    add("--eval_batch_size", type=_positive, help="dialogs at a time; default: the run's")
    _hosts(add)


def _generate(add: Add) -> None:
    """answer a split's questions by beam search, without candidates"""
    add("--workdir", required=True, action="append", help="a run with the generative decoder")
    _run_on_split(add)
    add("--beam_width", type=_positive, default=15)
    add("--limit", type=_positive, help="only the split's first LIMIT dialogs")


def _score(add: Add) -> None:
    """check an EvalAI file and compute its metrics"""
    _labels(add)
    add("--ranks", required=True, help="the EvalAI file")
    _subsets(add)


def _compare(add: Add) -> None:
    """how much system B differs from system A, with confidence intervals"""
    _labels(add)
    add("--ranks", required=True, action="append", nargs="+", help="A's files; then again, B's")


def _table(add: Add) -> None:
    """the scores of many runs, with their mean and deviation over seeds"""
    add("--workdir", required=True, action="extend", nargs="+", metavar="RUN", help="run folders")
    add("--evaluation", default="val", metavar="NAME", help="a folder in each RUN/evaluation")
    add("--format", choices=("json", "markdown", "csv", "latex"), default="json")


def _chat(add: Add) -> None:
    """ask a model about an image, a question on each line of standard input"""
    add("--workdir", help="a run folder; without it, a published model answers")
    add("--model", metavar="NAME", help="an Idefics3 or Llama model; default: SmolVLM-256M")
    add("--image", metavar="FILE", help="any photo; a run must be trained on extract's features")
    add("--image_id", help="or the number or name of a prepared dialog's image")
    add("--split", choices=SPLITS, default="", help="of that dialog; default: val, train, test")
    add("--caption", help="default: that dialog's")
    add("--top", type=_positive, help="a run's answers to show; default: 5")
    add("--weights", default="", metavar="FOLDER", help="as given to extract")
    _checkpoint_and_data(add)


def _report(add: Add) -> None:
    """write one HTML page on how a model scores and how it uses its history"""
    add("--workdir", help="the run folder")
    add("--model", metavar="NAME", help="or a published Idefics3 or Llama model")
    add("--output", required=True, metavar="FILE.html")
    _split(add)
    add("--failures", action="store_true", help="show only samples that the model gets wrong")
    add("--overlay", action="extend", nargs="+", default=[], metavar="RUN", help="add its curves")
    add("--images", action="append", default=[], help="photos to draw on, and for --model to see")
    add("--limit", type=_positive, help="dialogs to score; default: 2,000, or fewer if slow")
    add("--tampered", type=_positive, help="those to tamper with; default: 200, or fewer if slow")
    add("--samples", type=_positive, default=4, help="those to show")
    _checkpoint_and_data(add)


def _export(add: Add) -> None:
    """write a run's model as a small folder to give away"""
    add("--workdir", required=True, help="the run folder")
    add("--output", required=True, metavar="FOLDER", help="a new or empty folder")
    _checkpoint(add)


def _selfcheck(add: Add) -> None:
    """check and time the recipes on this machine's devices, without data"""
    add("--recipe", action="append", default=[], help="check only this one; repeat it for more")
    add("--no_timing", action="store_true", help="only check that the results are right")
    _hosts(add)


def _config(add: Add) -> None:
    add(
        "--config",
        required=True,
        metavar="CONFIG[:small]",
        help="a file, a run's config.json or a shipped name; change keys with --config.KEY=VALUE",
    )


def _hosts(add: Add) -> None:
    add("--distributed", action="store_true", help="join the other hosts of a pod or Slurm job")
    add("--coordinator", default="", metavar="HOST:PORT", help="or name process 0's address,")
    add("--num_processes", type=_positive, help="the number of processes,")
    add("--process_id", type=int, help="and this one's, from 0")


def _labels(add: Add) -> None:
    add("--dialogs", required=True, help="the split's file")
    add("--dense", help="dense annotations, for NDCG")


def _subsets(add: Add) -> None:
    add("--subset", action="append", default=[], metavar="[NAME=]FILE", help="score these too")


def _split(add: Add) -> None:
    add("--split", choices=SPLITS, default="val")
    add("--dialogs", default="", metavar="FILE", help="that split's file, whatever its name")
    add("--dense", default="", metavar="FILE", help="its dense annotations, for NDCG")
    add("--statuses", default="", help="the games to take, as in success,failure")


def _run_on_split(add: Add) -> None:
    _split(add)
    add("--output", default="", metavar="FOLDER", help="default: a folder in WORKDIR/evaluation")
    add(
        "--withhold",
        choices=("history", "answers", "image", "class_names"),
        default="",
        help="hide that",
    )
    _checkpoint_and_data(add)


def _checkpoint(add: Add) -> None:
    add("--phase", default="", help="default: the phase, epoch and stage that scored best on val")
    add("--checkpoint", choices=("best", "latest"), default="best")


def _checkpoint_and_data(add: Add) -> None:
    _checkpoint(add)
    for key in ("source_dir", "data_dir", "features", "version"):
        add(f"--{key}", default="", help=f"in place of the run's data.{key}")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text}")
    return int(text)
