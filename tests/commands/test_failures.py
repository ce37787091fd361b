"""Failures that end in one line, or in silence, and never in a traceback."""

import os
import shlex
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.errors import fitting_in_memory
from tests.command_line import training
from tests.samples import TINY, dialog_file, write_json


def allocate_on_the_device(*_):
    jax.block_until_ready(jnp.ones(2**50) + 1)


def allocate_on_the_host(*_):
    np.ones(2**50)


@pytest.mark.parametrize("allocate", [allocate_on_the_device, allocate_on_the_host])
def test_a_batch_that_does_not_fit_names_the_settings(
    cli, source_dir, finished_run, tmp_path, monkeypatch, allocate
):
    monkeypatch.setattr("hast_jax.core.parallel.MappedUpdate.__call__", allocate)
    message = cli.error(*training(tmp_path, source_dir, "model.encoder=late_fusion"))
    assert "accumulation_steps" in message and " batch_size" in message
    monkeypatch.setattr("hast_jax.evaluation.predictor.AnswerEncoder.vectors", allocate)
    assert "--eval_batch_size" in cli.error("evaluate", "--workdir", finished_run)


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="a bug"), fitting_in_memory(""):
        raise RuntimeError("a bug")


def test_half_an_emoji_prepares_with_glove(cli, source_copy):
    content = dialog_file(range(30, 41))
    content["data"]["dialogs"][0]["caption"] = "nice \ud83d"
    write_json(source_copy / "visdial_1.0_train.json", content)
    (source_copy / "glove.txt").write_text("nice 1 2 3 4 5 6\n")
    paths = (
        f"--config.data.source_dir={source_copy}",
        f"--config.data.glove={source_copy}/glove.txt",
    )
    tokenizer = cli.result("prepare", "--config", "hacan_hast", *TINY, *paths)["vocabulary"]
    assert tokenizer == {"words": 17, "glove_coverage": round(1 / 17, 4)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("config.model = None", "config.model must be a ConfigDict of settings, not None"),
        ("config.hast = None", "config.hast must be a ConfigDict"),
        ("config.seed = None", "seed must be of type int, not None"),
        ("config = None", "Cannot load"),
        ("del config.data", "lacks data"),
    ],
)
def test_a_config_without_a_part_is_named(cli, tmp_path, change, message):
    (path := tmp_path / "mine.py").write_text(
        "from hast_jax.configs import demo\n"
        f"def get_config():\n    config = demo.get_config()\n    {change}\n    return config\n"
    )
    assert message in cli.error("prepare", "--config", path)


@pytest.fixture(params=["score", "--help"])
def command(request, finished_run, source_dir):
    ranks = finished_run / "evaluation" / "val" / "ranks.json"
    files = "--dialogs", source_dir / "visdial_1.0_val.json", "--ranks", ranks
    words = sys.executable, "-m", "hast_jax.main", request.param, *files
    return shlex.join(map(str, words))


def run(line, **options):
    # Without a buffer, there would be nothing left to fail on at the exit.
    environment = {name: own for name, own in os.environ.items() if name != "PYTHONUNBUFFERED"}
    process = subprocess.run(
        line, shell=True, env=environment, stderr=subprocess.PIPE, text=True, check=False, **options
    )
    return process.returncode, process.stderr


def test_output_without_a_reader_ends_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert run(command, stdout=pipe) == (141, "")
    assert run(f"{command} >&-") == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_output_gets_one_line(command):
    message = "error: Cannot write to standard output: No space left on device.\n"
    assert run(f"{command} >/dev/full") == (1, message)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_messages_that_cannot_be_shown_stop_no_work(source_dir, tmp_path, redirection):
    flags = f"--config.data.source_dir={source_dir}", f"--config.data.data_dir={tmp_path}/data"
    line = shlex.join([sys.executable, "-m", "hast_jax.main", "prepare", "--config=demo", *flags])
    assert run(f"{line} {redirection} >{shlex.quote(str(tmp_path))}/out") == (0, "")
    assert (tmp_path / "out").read_text().startswith('{"train": {"dialogs": 11')
