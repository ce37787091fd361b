"""Signals, kills, full disks and second runs, against real processes."""

import itertools
import random
import resource
import signal
import time
import types

import chex
import numpy as np
import pytest

from hast_jax.core.storage import locked
from hast_jax.errors import UserError
from hast_jax.runs.run_folder import RunFolder
from hast_jax.training.meter import Meter
from tests.command_line import contents, free_address, result_of, start, training
from tests.training.test_training import log_of, weights_of

QUICK = "model.encoder=hciae", "model.dropout=0", "hast.epochs=0", "supervised.decay_every=99"


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def logged_steps(workdir):
    path = workdir / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def test_two_hosts_save_on_sigterm_and_one_goes_on(cli, source_dir, tmp_path):
    def arguments(name, epochs):
        return training(tmp_path / name, source_dir, *QUICK, f"supervised.epochs={epochs}")

    def two_hosts(*arguments):
        place = "--coordinator", free_address(), "--num_processes", 2, "--process_id"
        return [
            start(*arguments, *place, n, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
            for n in (0, 1)
        ]

    run = tmp_path / "run [v2]"
    lead, other = two_hosts(*arguments(run.name, 999))
    wait_until(lambda: logged_steps(run) >= 4, lead)
    other.terminate()
    messages = [process.communicate(timeout=300)[1] for process in (lead, other)]
    assert [lead.returncode, other.returncode] == [143, 143], messages
    stopped_at = logged_steps(run)
    assert f"Saved step {stopped_at} of phase supervised" in messages[0]

    epochs = stopped_at // 3 + 1
    resumed = cli.result(*arguments(run.name, epochs))
    cli.result(*arguments("alone", epochs))
    for line, expected in zip(log_of(run), log_of(tmp_path / "alone"), strict=True):
        assert line["loss"] == pytest.approx(expected["loss"], abs=1e-5)
    for evaluated in map(result_of, two_hosts("evaluate", "--workdir", run)):
        assert evaluated == resumed


def test_ctrl_c_saves_the_step_under_way(cli, source_dir, tmp_path, monkeypatch):
    steps, add = itertools.count(1), Meter.add

    def add_and_interrupt(*arguments):
        add(*arguments)
        if next(steps) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Meter, "add", add_and_interrupt)
    cli.interrupted(*training(tmp_path, source_dir, *QUICK))
    assert [path.name for path in (tmp_path / "checkpoints/supervised/latest").iterdir()] == ["2"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_change_nothing(cli, source_dir, tmp_path, kills):
    def arguments(name):
        recipe = "model.dropout=0.2", f"supervised.epochs={kills}", f"hast.epochs={kills}"
        return training(tmp_path / name, source_dir, *QUICK, *recipe, "checkpoint_every=1")

    cli.result(*arguments("unbroken"))
    run, rng, in_saves = tmp_path / "run", random.Random(0), 0

    def saving():
        return bool(list(run.glob("checkpoints/*/*/*tmp*")))

    for kill in range(kills):
        steps = logged_steps(run) + rng.randint(1, 4)
        process = start(*arguments("run"))
        wait_until(lambda: logged_steps(run) >= steps, process)  # noqa: B023
        if kill % 2:
            wait_until(saving, process)
        time.sleep(rng.uniform(0, 0.005 if kill % 2 else 0.1))
        process.kill()
        process.communicate()
        in_saves += saving()
    assert in_saves >= kills // 4
    cli.result(*arguments("run"))
    for kind in ("latest", "best"):
        chex.assert_trees_all_equal(
            *(weights_of(tmp_path / n, kind=kind) for n in ("run", "unbroken"))
        )
    assert [line["loss"] for line in log_of(run)] == [
        line["loss"] for line in log_of(tmp_path / "unbroken")
    ]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's tasks
def test_a_save_that_fails_leaves_the_earlier_checkpoints(cli, source_dir, tmp_path, monkeypatch):
    cli.result(*training(tmp_path, source_dir, *QUICK, "supervised.epochs=1"))
    before, limits = weights_of(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    longer = training(tmp_path, source_dir, *QUICK, "checkpoint_every=1")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=9999))
        assert "latest/4: the disk is full" in cli.error(*longer)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        message = cli.error(*longer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot save" in message and "latest/4" in message
    chex.assert_trees_all_equal(weights_of(tmp_path), before)
    cli.result(*longer)


def test_a_changed_byte_in_a_checkpoint_is_noticed(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints("supervised")
    checkpoints.save_params(
        "best", 1, {"kernel": np.random.default_rng(0).integers(2**63, size=9999)}
    )
    path, content = max(contents(tmp_path).items(), key=lambda file: len(file[1]))
    path.write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    with pytest.raises(UserError, match="is damaged"):
        checkpoints.restore_params("best")


def test_a_folder_in_use_is_refused(cli, run_copy, source_dir):
    before = contents(run_copy)
    with locked(run_copy):
        assert "Another run is using" in cli.error(*training(run_copy, source_dir, "hast.epochs=3"))
    assert contents(run_copy) == before
