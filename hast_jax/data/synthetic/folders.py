"""Source folders of generated data."""

import tempfile
from pathlib import Path

from hast_jax.core.storage import locked
from hast_jax.data.synthetic import games, scenes

# Part of the folder's name: raise it whenever the output changes.
REVISION = 2


def generated_folder(parent: Path, dataset: str, dialogs: int) -> Path:
    """One with that many train dialogs, and an eighth as many each for val and test."""
    folder, held_out = parent / f"generated_{dataset}_{REVISION}_{dialogs}", max(dialogs // 8, 1)
    write_split = games.write_split if dataset == "guesswhat" else scenes.write_split
    with locked(parent):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=parent) as scratch:
                partial = Path(scratch, "files")
                write_split(partial, "train", range(dialogs))
                write_split(partial, "val", range(dialogs, dialogs + held_out))
                write_split(partial, "test", range(dialogs + held_out, dialogs + 2 * held_out))
                partial.rename(folder)
    return folder
