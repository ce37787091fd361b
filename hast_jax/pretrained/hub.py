"""Fetches a published model's files from huggingface.co."""

from collections.abc import Sequence
from pathlib import Path

from hast_jax.errors import UserError


def download(
    repository: str, revision: str, names: Sequence[str], option: str, only: str = ""
) -> Path:
    """Returns the folder of the files `names`, which is named after their commit.

    Args:
        repository, revision: as on huggingface.co.
        names: all the files that the model needs.
        option: the flag or key with which a user could name a folder instead.
        only: one of `names`, to fetch no other for now.
    """
    import huggingface_hub  # Most commands need no download, and the import is slow.

    for name in [only] if only else names:
        try:
            path = Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
        except Exception as error:  # The hub passes on whatever its HTTP client raises.
            raise UserError(
                f"Cannot download {repository} from huggingface.co ({type(error).__name__} for "
                f"{name}). Put its {', '.join(names)} in a folder, and name that with {option}."
            ) from error
    return path.parent
