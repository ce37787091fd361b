"""`extract`: folders or zips of images to a feature file."""

import argparse
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.errors import UserError
from hast_jax.extraction.backbones import Extractor
from hast_jax.extraction.extending import extend
from hast_jax.extraction.feature_file import Job, summary
from hast_jax.extraction.names import unsupported_reason
from hast_jax.extraction.output import PartialOutput
from hast_jax.extraction.photos import (
    PhotoFile,
    fingerprint,
    flickr_split,
    open_photos,
    without_pillow_warnings,
)
from hast_jax.extraction.pipeline import default_batch_size, extract
from hast_jax.pretrained.chat_model import IMAGE_TOKENS, ChatModel

MAX_BATCH_SIZE = 4096


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    name, output = _backbone_name(arguments), _output_path(arguments.output)
    if (batch_size := arguments.batch_size or 0) > MAX_BATCH_SIZE:
        raise UserError(f"--batch_size must be at most {MAX_BATCH_SIZE}, not {batch_size}.")
    others: list[PurePath] = []
    with open_photos(list(map(local_path, arguments.images)), others) as photos:
        extractor = Extractor(name, _weights_folder(arguments))
        job, batch_size = _job(photos, extractor), batch_size or default_batch_size(extractor)

        def write(path: Path, photos: Mapping[int, PhotoFile]) -> None:
            with PartialOutput(path, job) as partial, without_pillow_warnings():
                extract(photos, extractor, partial, min(batch_size, len(photos)))

        if output.exists():
            extend(output, job, photos, write)
        else:
            write(output, photos)
        result = summary(output, job)
    unsupported = [path for path in others if unsupported_reason(path)]
    result["unreadable"] += [{"file": str(p), "reason": unsupported_reason(p)} for p in unsupported]
    if names := [path.name for path in others if not unsupported_reason(path)]:
        say(f"Passed over {len(names)} files without a photo's ending: {', '.join(names):.200}")
    for photo in result["unreadable"]:
        say(f"Left out: {photo['file']} is {photo['reason']}.")
    about = {"output": str(output), "backbone": name, "weights": extractor.digest}
    return about | {"found": len(photos) + len(unsupported)} | result


def _backbone_name(arguments: argparse.Namespace) -> str:
    if arguments.model:
        if arguments.backbone or arguments.layer or arguments.weights:
            raise UserError("--model goes without --backbone, --layer and --weights.")
        return IMAGE_TOKENS
    name = arguments.backbone or "dinov2-small"
    if name == "vgg16":
        return f"vgg16-{arguments.layer or 'pool5'}"
    if arguments.layer:
        raise UserError(f"{name} has no --layer. Drop it, or add --backbone vgg16.")
    return name


def _weights_folder(arguments: argparse.Namespace) -> Path | None:
    if arguments.model:
        return ChatModel.find(arguments.model, option="--model").folder
    return local_path(arguments.weights) if arguments.weights else None


def _output_path(text: str) -> Path:
    path = local_path(text)
    if path.suffix.lower() not in (".h5", ".hdf5"):
        raise UserError(f"--output must name a file that ends in .h5, not {path}.")
    return path.resolve()  # Through a link, the features go to the disk that it points at.


def _job(photos: Mapping[int, PhotoFile], extractor: Extractor) -> Job:
    job = {"backbone": extractor.name, "weights": extractor.digest, "images": fingerprint(photos)}
    split = flickr_split(photos)
    return job | {"split": split} if split else job
