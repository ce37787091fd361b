"""Fetches a published model's files from huggingface.co."""

from collections.abc import Sequence
from pathlib import Path

from hast_jax.errors import UserError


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
