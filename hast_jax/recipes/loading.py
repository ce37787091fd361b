"""`--config` and its overrides, parsed by ml-collections, as `Settings`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import config_flags

from hast_jax import configs
from hast_jax.errors import UserError
from hast_jax.recipes.settings import Settings, flatten, unknown_key

SHIPPED = Path(configs.__file__).parent


def load_settings(config: str, overrides: Sequence[str] = ()) -> Settings:
    """Loads `FILE[:VARIANT]` or `NAME[:VARIANT]`, with flags like `--config.seed=1`."""
    name, colon, variant = config.partition(":")
    path = Path(name) if Path(name).is_file() else SHIPPED / f"{name}.py"
    if not path.is_file():
        shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("[a-z]*.py")))
        raise UserError(f"--config {name} is neither a file nor one of {shipped}.")
    config_flag = f"--config={path}{colon}{variant}"
    try:
        keys = list(flatten(_parse([config_flag])))
    except Exception as error:  # A config is a program of the user's.
        raise UserError(f"Cannot load {config}: {_last_line(error)}") from error

    for flag in overrides:
        match = re.match(r"--(?:no)?config\.([^=]*)", flag)
        if match and match[1] not in keys:
            raise unknown_key(match[1], keys)
    try:
        settings = Settings.from_dict(_parse([config_flag, *overrides]))
    except (flags.Error, TypeError, ValueError) as error:
        raise UserError(_last_line(error)) from error
    if not settings.data.features:  # It would pass for the current folder.
        raise UserError("data.features is empty. Set it to auto, none, or where the features are.")
    return settings


def _parse(arguments: list[str]) -> dict[str, Any]:
    values, argv = flags.FlagValues(), ["hast-jax", *arguments]
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    _, *unparsed = values(argv)
    if unparsed:
        raise UserError(f"Unexpected arguments: {' '.join(unparsed)}. Write --config.KEY=VALUE.")
    return values.config.to_dict()


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[-1] or type(error).__name__
