"""Imports the classes that a config names as `module:Class`. Run folders are never executed."""

import contextlib
import dataclasses
import filecmp
import importlib.machinery
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from hast_jax.core.files import local_path
from hast_jax.errors import UserError


def is_own(name: str) -> bool:
    return ":" in name


def folder_of(names: Sequence[str], preferred: str) -> str:
    """Returns the folder that holds these parts: the preferred one, or else the current one."""
    folders = str(local_path(preferred)), os.getcwd()
    holding = (own for own in folders if any(_found_in(own, name) for name in names))
    return next(holding, folders[0] if names else "")


def import_class(name: str, base: type, code_dir: str) -> type:
    """Looks for the module in `code_dir`, and then wherever Python would."""
    module_name, _, class_name = name.partition(":")
    if not all(map(str.isidentifier, [*module_name.split("."), class_name])):
        raise UserError("Write the file's name without its folder and .py, as in my_file:MyClass.")
    part = getattr(_imported(module_name, code_dir), class_name, None)
    if part is None and module_name == "__main__":
        raise UserError(
            "A script or notebook defined that class. Define it here too, or move it to a file "
            "and write the new name into the run's config.json."
        )
    if not (isinstance(part, type) and issubclass(part, base)):
        kind = f"{base.__module__}.{base.__name__}"
        raise UserError(f"{module_name} has no class {class_name} that is a subclass of {kind}.")
    fields = {field.name for field in dataclasses.fields(part)}  # type: ignore[arg-type]
    for key, annotation in part.__annotations__.items():
        if key not in fields and "ClassVar" not in str(annotation):
            raise UserError(f"Decorate it with @dataclass(frozen=True), so that {key} is a key.")
    return part


@contextlib.contextmanager
def importing_from(folder: str) -> Iterator[None]:
    """The folder comes first inside the block, and stays last for imports that come later."""
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _imported(name: str, code_dir: str) -> ModuleType:
    packages = list(itertools.accumulate(name.split("."), "{}.{}".format))
    beside = code_dir and _found_in(code_dir, name)
    if beside and packages[0] in sys.modules:
        _require_same(beside.origin, sys.modules[packages[0]])
    elif beside:
        _refuse_run_folder(code_dir)
    with importing_from(code_dir) if beside else contextlib.nullcontext():
        for package in (own for own in packages if own not in sys.modules):
            # Importing a package's `__main__` would run its program.
            if package.endswith("__main__") or not (spec := importlib.util.find_spec(package)):
                raise UserError(
                    f"Found no module {package} in {code_dir or 'the installed packages'}. "
                    "Put the folder that holds it on PYTHONPATH."
                )
            places = [spec.origin] if spec.has_location else spec.submodule_search_locations
            for place in places or []:
                _refuse_run_folder(str(place))
            try:
                importlib.import_module(package)
            except Exception as error:  # The module is a program of the user's.
                raise UserError(f"Importing {spec.origin} failed: {error!r}") from error
    return sys.modules[name]


def _found_in(folder: str, name: str) -> importlib.machinery.ModuleSpec | None:
    importlib.invalidate_caches()
    return importlib.machinery.PathFinder.find_spec(re.split("[.:]", name)[0], [folder])


def _refuse_run_folder(place: str) -> None:
    for path in (Path(place).absolute(), Path(place).resolve()):
        for folder in (path, *path.parents):
            if all((folder / name).exists() for name in ("run.json", "config.json")):
                raise UserError(
                    f"{place} lies in the run folder {folder}, whose files are never executed. "
                    "If you trust the code, move it out and put its folder on PYTHONPATH."
                )


def _require_same(file: str | None, module: ModuleType) -> None:
    """Python would quietly hand over the module that it already has under that name."""
    other = getattr(module, "__file__", None) or ""
    if file and file != other and not (os.path.isfile(other) and filecmp.cmp(file, other, False)):
        raise UserError(
            f"Python has already imported {other or module} under the name of {file}. Rename it."
        )
