"""The commands of docs/reproducing.md, which are too long to run, are at least accepted."""

import re
import shlex
import subprocess
from pathlib import Path

from hast_jax.commands import flags
from hast_jax.recipes.loading import load_settings

RECORDER = """hast-jax() { printf '%q ' "$@"; echo; }\n"""


def test_the_papers_tables_get_the_settings_that_their_rows_name(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "reproducing.md").read_text()
    script = RECORDER + "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL))
    called = subprocess.check_output(["bash", "-euc", script], cwd=tmp_path, text=True)
    commands = [flags.parse(shlex.split(line), "") for line in called.splitlines()]
    runs = {
        Path(command.workdir).name: load_settings(command.config, command.overrides)
        for command in commands
        if command.command == "train"
    }
    assert (runs["hacan"].data.source_dir, runs["hacan_09"].data.source_dir) == ("DIR", "DIR09")
    assert (runs["hacan"].data.glove, runs["single"].data.glove) == ("glove.6B.zip", "")
    assert runs["without_fca"].model.co_attention is False
    assert runs["primary_0.5"].model.temperature == 0.5
    assert runs["guess_lstm_vgg"].data.features == "fc7.h5"
    assert sum(name.startswith("member_") for name in runs) == 10
