"""Source folders of generated data."""

import tempfile
from pathlib import Path

from hast_jax.core.storage import locked
from hast_jax.data.settings import DataSettings

# Part of the folder's name: raise it whenever the output changes.
REVISION = 2


def generated_folder(parent: Path, settings: DataSettings) -> Path:
    """Returns a folder with the train dialogs asked for, and an eighth as many for val and test."""
    dialogs, write_split = settings.generated_dialogs, type(settings).write_generated
    folder = parent / f"generated_{settings.dataset}_{REVISION}_{dialogs}"
    held_out = max(dialogs // 8, 1)
    with locked(parent):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=parent) as scratch:
                partial = Path(scratch, "files")
                write_split(partial, "train", range(dialogs))
                write_split(partial, "val", range(dialogs, dialogs + held_out))
                write_split(partial, "test", range(dialogs + held_out, dialogs + 2 * held_out))
                partial.rename(folder)
    return folder
