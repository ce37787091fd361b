"""Parts that a config names as `module:Class`, and the promise that runs are never executed."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import hast_jax
from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from tests.command_line import FITTING, contents, training
from tests.samples import write_json

CODE = """
from __future__ import annotations
import optax
from hast_jax.objectives.optimizers import Optimizer
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.objectives.terms import LossTerm

class Asked(DialogEncoder):
    gain: float = 1
    widths: tuple[int, ...] = (3, 4)

    def __call__(self, inputs, train=False):
        read = self.question_reader(inputs.dialogs.questions, inputs.embeddings, train)
        return Encoding.of(self.gain * read.last()[-1].hidden)

class Undecorated(LossTerm):
    strength: float = 1.0

class Deeper(Asked):
    blocks: int = 2

class Bare(DialogEncoder):
    def __call__(self, inputs, train=False):
        return inputs.dialogs.round_mask

class Injected(Optimizer):
    def __call__(self, learning_rate):
        return optax.inject_hyperparams(optax.sgd)(learning_rate)

class Mean(LossTerm):
    def __call__(self, forward):
        return forward.stage_one_loss.mean()
"""
CONFIG = """
from hast_jax.configs import hacan_hast
import mine

def get_config():
    config = hacan_hast.get_config()
    config.model.update(encoder="mine:Asked", gain=2)
    config.hast.epochs = 0
    return config
"""


@pytest.fixture
def code(tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "mine.py").write_text(CODE)
    (folder / "config.py").write_text(CONFIG)
    yield folder
    sys.modules.pop("mine", None)


def test_a_parts_fields_are_keys_with_defaults_types_and_overrides(code):
    model = load_settings(code / "config.py").model
    assert (model.gain, model.widths) == (2.0, (3, 4))
    model = load_settings(
        code / "config.py", ["--config.model.gain=0.5", "--config.model.widths=(7,)"]
    ).model
    assert (model.gain, model.widths) == (0.5, (7,))
    with pytest.raises(UserError, match=r"no key model\.gian\. Did you mean model\.gain"):
        load_settings(code / "config.py", ["--config.model.gian=1"])


def test_an_override_swaps_a_part_with_its_keys(code, monkeypatch):
    shipped = load_settings(code / "config.py", ["--config.model.encoder=hciae"])
    assert (hasattr(shipped.model, "gain"), shipped.code_dir) == (False, "")
    monkeypatch.chdir(code)
    own = load_settings(
        "late_fusion", ["--config.model.gain=0.5", "--config.model.encoder=mine:Asked"]
    )
    assert (own.model.gain, own.code_dir) == (0.5, str(code))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "model.encoder=mine:Other",
            "mine has no class Other that is a subclass of .*DialogEncoder",
        ),
        ("model.encoder=mine:Mean", "no class Mean that is a subclass"),
        ("model.encoder=os:system", "os has no class system"),
        ("model.encoder=yours:Asked", "Found no module yours in .*code"),
        ("model.encoder=unittest.__main__:X", "Found no module unittest.__main__"),
        ("model.encoder=code/mine.py:Asked", "without its folder and .py"),
        ("model.encoder=broken:Asked", r"Importing .*broken\.py failed: ZeroDivisionError"),
        ("model.encoder=json:Asked", r"already imported .* under the name of .*code/json\.py"),
        ("supervised.losses=mine:Undecorated", "@dataclass.* so that strength is a key"),
        ("model.encoder=mine:Deeper", "default 2, but model.blocks is already a key with .* 3"),
        ("model.encoder=mine:Deeper model.blocks=0", "model.blocks must be at least 1"),
        ("model.encoder=__main__:Asked", "move it to a file"),
        ("supervised.optimizer=mine:Injected supervised.weight_decay=0.1", "has no such field"),
        ("hast.epochs=1", "lacks the methods that HAST calls"),
    ],
)
def test_mistakes_are_named(code, override, message):
    (code / "broken.py").write_text("1 / 0")
    (code / "json.py").write_text(CODE)
    with pytest.raises(UserError, match=message):
        load_settings(code / "config.py", [f"--config.{own}" for own in override.split()])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["joint.losses=mine:Mean", "joint.epochs=1"],
            r"Mean must return a loss for each round, \(1, 4\), not \(\)",
        ),
        (["model.encoder=mine:Bare"], "must return an Encoding"),
        (["supervised.optimizer=mine:Injected"], "keeps the learning rate in its state"),
        (["model.reranker=True", "joint.epochs=1"], "re-ranker needs a whole Encoding"),
        (
            ["supervised.frozen=encoder.regoins"],
            "no group of weights encoder.regoins. It has candidates, ",
        ),
    ],
)
def test_parts_that_do_not_fit_are_named(cli, code, source_dir, tmp_path, overrides, message):
    command = training(
        tmp_path / "run", source_dir, "hast.epochs=0", *overrides, config=code / "config.py"
    )
    assert re.search(message, cli.error(*command))
    assert not (tmp_path / "run").exists()


def test_a_run_folder_may_not_hold_its_own_code(cli, code, source_dir):
    command = training(code, source_dir, "hast.epochs=0", config=code / "config.py")
    assert "Choose another --workdir" in cli.error(*command)
    assert not (code / "run.json").exists()


def test_a_run_follows_its_code_to_another_folder(cli, code, source_dir, tmp_path, monkeypatch):
    run = tmp_path / "run"
    metrics = cli.result(
        *training(run, source_dir, "hast.epochs=0", "max_steps=1", config=code / "config.py")
    )
    assert not list(run.rglob("*.py"))
    moved = shutil.move(code, tmp_path / "moved")
    del sys.modules["mine"]
    assert "on PYTHONPATH" in cli.error("evaluate", "--workdir", run)
    monkeypatch.syspath_prepend(moved)
    assert hast_jax.evaluate(run)["mrr"] == metrics["mrr"]
    assert hast_jax.load(run).run.model.encoder.widths == (3, 4)


@pytest.mark.parametrize("way", ["code_dir", "package", "link", "python_path"])
def test_nothing_in_a_run_folder_is_executed(cli, finished_run, tmp_path, monkeypatch, way):
    run, trace = shutil.copytree(finished_run, tmp_path / "given"), tmp_path / "it ran"
    for name in ("planted.py", "__init__.py"):
        (run / name).write_text(f"open({str(trace)!r}, 'w')")
    (tmp_path / "link").symlink_to(run)
    monkeypatch.setattr(sys, "path", [str(run)] * (way == "python_path") + sys.path)
    config = json.loads((run / "config.json").read_text())
    folders = {"code_dir": run, "package": tmp_path, "link": tmp_path / "link", "python_path": ""}
    config["code_dir"] = str(folders[way])
    config["model"]["encoder"] = "given.planted:X" if way == "package" else "planted:X"
    write_json(run / "config.json", config)
    for command in (
        ["evaluate", "--workdir", run],
        ["--config", run / "config.json", "--workdir", tmp_path / "new"],
    ):
        assert "never executed" in cli.error(*command)
    assert not trace.exists()


def test_the_manuals_encoder_and_optimiser_learn_from_the_current_folder(
    cli, source_dir, tmp_path, monkeypatch
):
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "tutorial.md").read_text() + (docs / "own_parts.md").read_text()
    encoder, _, optimizer = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "last_round.py").write_text(encoder)
    (tmp_path / "descent.py").write_text(optimizer)
    monkeypatch.chdir(tmp_path)
    recipe = (
        "model.encoder=last_round:LastRound",
        "supervised.optimizer=descent:Momentum",
        "supervised.learning_rate=0.2",
        "hast.epochs=0",
        "supervised.frozen=embeddings,candidates",
        "supervised.epochs=100",
    )
    cli.result(*training("run", source_dir, *FITTING, *recipe))
    # The candidates keep their random vectors, so only the encoder can have learnt this.
    assert hast_jax.evaluate("run", split="train", checkpoint="latest")["mrr"] > 0.6


def test_changed_code_is_named_and_costs_no_checkpoint(cli, code, source_dir, tmp_path):
    run = tmp_path / "run"
    command = training(run, source_dir, "hast.epochs=0", config=code / "config.py")
    cli.result(*command)
    before = contents(run / "checkpoints")
    (code / "mine.py").write_text(CODE.replace("self.question_reader", "self.history_reader"))
    del sys.modules["mine"]
    assert "no longer fit the code" in cli.error(*command, "--config.supervised.epochs=3")
    assert "no longer fit the code" in cli.error("evaluate", "--workdir", run)
    assert contents(run / "checkpoints") == before
