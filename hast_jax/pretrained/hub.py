"""Finds a published model's files, in a folder or on huggingface.co."""

import os
from collections.abc import Sequence
from pathlib import Path

from hast_jax.core.files import local_path, require_file
from hast_jax.errors import UserError
from hast_jax.pretrained.weights import CONFIG

# The models of the recipes and the manual stay at these revisions, so that results can be repeated.
_REVISIONS = {
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}


def names_folder(name: str) -> bool:
    """A Hugging Face name has at most one slash, and never starts as a path does."""
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or os.path.exists(name)


class ModelSource:
    """A folder, or a Hugging Face name that may end in `@revision`. All files are of one commit."""

    def __init__(self, name: str, needed: Sequence[str], option: str) -> None:
        self._repository, self._cure = "", (needed, option)
        if names_folder(name):
            self.folder = local_path(name)
        else:
            self._repository, _, revision = name.partition("@")
            revision = revision or _REVISIONS.get(self._repository, "main")
            self.folder = download(self._repository, revision, [CONFIG], needed, option)

    def file(self, name: str) -> Path:
        if self._repository:
            download(self._repository, self.folder.name, [name], *self._cure)
        require_file(self.folder / name)
        return self.folder / name

    def first_of(self, *names: str) -> Path:
        """Publishers keep some things under one of several names. An error names the first."""
        errors = []
        # A file at hand spares the network the question whether a preferred one exists.
        for name in sorted(names, key=lambda own: not (self.folder / own).exists()):
            try:
                return self.file(name)
            except UserError as error:
                errors.append(error)
        raise errors[0]


def download(
    repository: str, revision: str, names: Sequence[str], needed: Sequence[str], option: str
) -> Path:
    """Returns the folder of the files `names`, which is named after their commit.

    A failure tells the user to put all the `needed` files in a folder, and name that with `option`.
    """
    import huggingface_hub  # Most commands need no download, and the import is slow.

    for name in names:
        try:
            path = Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
        except Exception as error:  # The hub passes on whatever its HTTP client raises.
            raise UserError(
                f"Cannot download {repository} from huggingface.co ({type(error).__name__} for "
                f"{name}). Check the name, or give the path of a folder that has "
                f"{', '.join(needed)} with {option}."
            ) from error
    return path.parent
