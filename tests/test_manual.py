"""The manual's tutorial, its commands for the papers' tables, and its links."""

import csv
import io
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from hast_jax.commands import flags
from hast_jax.recipes.loading import load_settings
from tests.extraction.test_extract_backbones import write_dinov2
from tests.extraction.test_extract_photos import write_photos
from tests.samples import TINY

ROOT = Path(__file__).parents[1]
RECORDER = """hast-jax() { printf '%q ' "$@"; echo; }\n"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands_of(page, language, folder):
    """Bash reads the page's blocks, and prints each call of `hast-jax` in place of making it."""
    script = RECORDER + "".join(blocks(page, language))
    called = subprocess.check_output(["bash", "-euc", script], cwd=folder, text=True)
    return list(map(shlex.split, called.splitlines()))


def test_the_tutorial_runs_from_photos_to_a_comparison_with_an_own_encoder(
    cli, tmp_path, monkeypatch
):
    """Only the sizes are changed, and the download becomes a folder of tiny random weights."""
    [sheet], [encoder] = blocks("tutorial.md", "csv"), blocks("tutorial.md", "python")
    rows = list(csv.DictReader(io.StringIO(sheet)))
    names = sorted({row["image"] for row in rows})
    (write_photos(tmp_path / "album", *names) / "dialogs.csv").write_text(sheet)
    (tmp_path / "last_round.py").write_text(encoder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("is it sunny\n/quit\n"))
    weights = "--weights", write_dinov2(tmp_path / "weights", depth=1)
    small = *TINY, "--config.max_steps=1", "--config.model.blocks=1", "--config.model.lstm_layers=1"
    added = {"extract": weights, "chat": weights, "--config": small}
    printed = {
        command[0]: cli.output(*command, *added.get(command[0], ()))
        for command in commands_of("tutorial.md", "sh", tmp_path)
    }
    first, second = (json.loads(printed[name])["mrr"] for name in ("evaluate", "--config"))
    compared = json.loads(printed["compare"])["mrr"]
    assert (compared["a"], compared["b"]) == pytest.approx((first, second))
    assert f"| last_round | 1 | {second:.4f} |" in printed["table"]
    answers = re.findall(r"%  (.*)", printed["chat"])
    assert len(answers) == 5 and set(answers) <= {row["answer"] for row in rows}
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "launch" / "README.md"]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_papers_tables_get_the_settings_that_their_rows_name(tmp_path):
    """These commands take too long to run, so they are only parsed."""
    commands = [flags.parse(own, "") for own in commands_of("reproducing.md", "bash", tmp_path)]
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
