"""From a config and its overrides, which ml-collections parses, to `Settings`."""

import dataclasses
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from hast_jax.core.files import read_json
from hast_jax.core.keys import flatten, unknown_key
from hast_jax.errors import UserError
from hast_jax.recipes.conflicts import conflicts
from hast_jax.recipes.own_code import folder_of, importing_from
from hast_jax.recipes.settings import Settings

SHIPPED = Path(__file__).parents[1] / "configs"
_NAMES_A_PART = re.compile(
    r"--config\.(?:code_dir|(\w+)\.(?:dataset|text|encoder|decoder|losses|optimizer))="
)
type Config = ConfigDict | Mapping[str, Any] | str | os.PathLike[str]


def load_settings(config: Config, overrides: Sequence[str] = ()) -> Settings:
    """Takes a ConfigDict, `FILE[:VARIANT]` or `NAME[:VARIANT]`, and `--config.KEY=VALUE` flags."""
    if isinstance(config, str | os.PathLike):
        values, folder = _read(os.fspath(config))
    elif isinstance(config, ConfigDict | Mapping):
        values, folder = ConfigDict(config).to_dict(), sys.path[0]
    else:
        raise UserError(f"The config must be a name, a file or a ConfigDict, not {config!r:.60}.")
    overrides = [overrides] if isinstance(overrides, str) else overrides
    values = dataclasses.asdict(Settings.from_dict(values, stored=True))
    # An override may swap a part, and so change which keys the other overrides can set.
    swaps = list(filter(None, map(_NAMES_A_PART.match, overrides)))
    values, swapped = _overridden(values, [own.string for own in swaps]), [own[1] for own in swaps]
    named = Settings.from_dict(values, stored=True, swapped=swapped).own_parts
    values["code_dir"] = folder_of([name for _, name in named], values["code_dir"] or folder)
    values = dataclasses.asdict(Settings.from_dict(values, swapped=swapped))
    settings = Settings.from_dict(_overridden(values, overrides))
    for reason in conflicts(settings):
        raise UserError(reason)
    return settings


def _read(config: str) -> tuple[dict[str, Any], str]:
    """Returns the config's values, and the folder in which its own parts are looked for."""
    name, colon, variant = config.partition(":")
    path = Path(name) if Path(name).is_file() else SHIPPED / f"{name}.py"
    if not path.is_file():
        shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("[a-z]*.py")))
        raise UserError(f"--config {name} is neither a file nor one of {shipped}.")
    folder = os.path.abspath(path.parent)
    if path.suffix.lower() == ".json":
        values = read_json(path)
        if colon or not isinstance(values, dict):
            raise UserError(f"{path} must be a run's config.json, which has no variants.")
        return values, folder
    try:
        with importing_from(folder):
            flag = f"--config={path}{colon}{variant}"
            return _parse(config_flags.DEFINE_config_file, None, [flag]), folder
    except Exception as error:  # A config is a program of the user's.
        raise UserError(f"Cannot load {config}: {_last_line(error)}") from error


def _overridden(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    keys = list(flatten(values))
    for flag in overrides:
        match = re.match(r"--(?:no)?config\.([^=]*)", flag)
        if match and match[1] not in keys:
            raise unknown_key(match[1], keys)
    try:
        return _parse(config_flags.DEFINE_config_dict, ConfigDict(values), overrides)
    except (flags.Error, TypeError, ValueError) as error:
        raise UserError(_last_line(error)) from error


def _parse(define: Any, config: ConfigDict | None, arguments: Sequence[str]) -> dict[str, Any]:
    values, argv = flags.FlagValues(), ["hast-jax", *arguments]
    define("config", config, flag_values=values, sys_argv=argv)
    _, *unparsed = values(argv)
    if unparsed:
        raise UserError(f"Unexpected arguments: {' '.join(unparsed)}. Write --config.KEY=VALUE.")
    return values.config.to_dict()


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[-1] or type(error).__name__
