"""Finds a published model's files, in a folder or on huggingface.co."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from hast_jax.core.files import local_path, require_file
from hast_jax.errors import MissingFileError, UserError
from hast_jax.pretrained.weights import CONFIG

# The models of the recipes and the manual stay at these revisions, so that results can be repeated.
_REVISIONS = {
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}


def names_folder(name: str) -> bool:
    """A Hugging Face name has at most one slash, and never starts as a path does."""
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or os.path.exists(name)


class ModelSource:
    """A folder, or a Hugging Face name that may end in `@revision`. All files are of one commit."""

    def __init__(self, name: str, needed: Sequence[str], option: str) -> None:
        self._repository, self._needed, self._option = "", needed, option
        if names_folder(name):
            self.folder = local_path(name)
        else:
            self._repository, _, revision = name.partition("@")
            revision = revision or _REVISIONS.get(self._repository, "main")
            self.folder = self._download(CONFIG, revision).parent

    def file(self, name: str) -> Path:
        if self._repository:
            self._download(name, self.folder.name)
        require_file(self.folder / name)
        return self.folder / name

    def _download(self, name: str, revision: str) -> Path:
        """Returns the file, in a folder that is named after its commit."""
        import huggingface_hub.errors  # Most commands need no download, and the import is slow.

        try:
            return Path(huggingface_hub.hf_hub_download(self._repository, name, revision=revision))
        except Exception as error:  # The hub passes on whatever its HTTP client raises.
            absent = isinstance(error, huggingface_hub.errors.RemoteEntryNotFoundError)
            raise (MissingFileError if absent else UserError)(
                f"Cannot download {self._repository} from huggingface.co ({type(error).__name__} "
                f"for {name}). Check the name, or give the path of a folder that has "
                f"{', '.join(self._needed)} with {self._option}."
            ) from error


def first_of(folder: Path, find: Callable[[str], Path], *names: str) -> Path:
    """Publishers keep some things under one of several names. An error names the first."""
    errors = []
    # A file at hand spares the network the question whether a preferred one exists.
    for name in sorted(names, key=lambda own: not (folder / own).exists()):
        try:
            return find(name)
        except MissingFileError as error:
            errors.append(error)
    raise errors[0]
