import dataclasses
import re
from pathlib import Path

import pytest

from hast_jax.commands import flags
from hast_jax.core.keys import flatten
from hast_jax.recipes.loading import SHIPPED, load_settings

ROOT = Path(__file__).parents[2]


def printed(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        flags.parse(list(arguments), "")
    return capsys.readouterr().out


def test_the_version_is_the_packages(capsys):
    [version] = re.findall(r"^version = (.*)", (ROOT / "setup.cfg").read_text(), re.MULTILINE)
    assert printed(capsys, "--version") == f"hast-jax {version}\n"


def test_the_help_lists_every_config_and_only_real_keys(capsys):
    configs, keys = printed(capsys, "train", "--help").split("NAME:small:")[1].split("common keys")
    assert set(re.findall(r"\w+", configs)) == {own.stem for own in SHIPPED.glob("[a-z]*.py")}
    listed = set(re.findall(r"^  (\S+)", keys, re.MULTILINE))
    assert "data.source_dir" in listed
    assert listed <= flatten(dataclasses.asdict(load_settings("hacan_hast"))).keys()


def test_the_manuals_config_takes_a_variant(tmp_path):
    page = (ROOT / "docs" / "configuration.md").read_text()
    (tmp_path / "template.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    model = load_settings(f"{tmp_path / 'template.py'}:small").model
    assert (model.blocks, model.hidden_size) == (1, 128)
