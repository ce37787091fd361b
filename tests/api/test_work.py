"""`hast_jax.train`, `hast_jax.evaluate` and `hast_jax.Experiment`."""

import json

import chex
import jax
import numpy as np
import pytest

import hast_jax
from hast_jax.configs import hacan_hast
from hast_jax.errors import UserError
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun
from tests.reference.model import Literal
from tests.reference.training import n_pair_loss
from tests.samples import IMAGE_IDS, KEYS
from tests.training.test_training import weights_of


def stored(run, name):
    return json.loads((run / name).read_text())


def test_train_takes_a_config_dict_and_returns_what_the_command_prints(finished_run, tmp_path):
    config = hacan_hast.get_config()
    config.update(stored(finished_run, "config.json"))
    before = config.to_dict()
    assert hast_jax.train(config, tmp_path) == stored(finished_run, "evaluation/val/metrics.json")
    chex.assert_trees_all_equal(weights_of(tmp_path), weights_of(finished_run))
    assert config.to_dict() == before


def test_a_runs_config_json_trains_it_further(cli, run_copy):
    cli.result(
        "--config", run_copy / "config.json", "--config.hast.epochs=3", "--workdir", run_copy
    )
    assert RunFolder(run_copy).checkpoints("hast").step("latest") == 9


def test_evaluate_takes_the_commands_options(cli, run_copy, source_dir, tmp_path):
    options = {
        "split": "train",
        "phase": "supervised",
        "withhold": "image",
        "source_dir": source_dir,
        "output": tmp_path,
    }
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    metrics = hast_jax.evaluate(run_copy, eval_batch_size=3, **options)
    assert (
        metrics
        == stored(tmp_path, "metrics.json")
        == cli.result("evaluate", "--workdir", run_copy, *flags)
    )
    assert (metrics["dialogs"], metrics["phase"], metrics["withheld"]) == (
        11,
        "supervised",
        "image",
    )
    assert len(hast_jax.evaluate([run_copy, run_copy])["members"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splitt": "val"}, "no option splitt"),
        ({"split": "dev"}, "split must be one of val, train, test"),
        ({"withhold": "caption"}, "one of history, answers, image, class_names, not caption"),
        ({"combine": "mean"}, "one of sum, standardize"),
        ({"eval_batch_size": 0}, "at least 1"),
    ],
)
def test_wrong_options_are_named(finished_run, options, message):
    with pytest.raises(UserError, match=message):
        hast_jax.evaluate(finished_run, **options)


def test_an_experiment_gives_every_dialog_the_literal_loss_and_a_runs_metrics(finished_run, sample):
    experiment = hast_jax.Experiment(
        finished_run / "config.json", overrides=["--config.model.dropout=0"]
    )
    batches, trained = list(experiment.batches(epochs=2)), TrainedRun.load(finished_run)
    ids = np.concatenate([batch.ids[batch.ids >= 0] for batch in batches])
    assert np.bincount(ids).tolist() == [2] * len(IMAGE_IDS["train"])

    again = np.concatenate([batch.ids[batch.ids >= 0] for batch in experiment.batches()])
    assert sorted(again) == list(range(11)) and again.tolist() not in ids.reshape(2, -1).tolist()

    vars(experiment.model)["settings"] = experiment.settings.model
    literal, by_image = (
        Literal(experiment.model, trained.params),
        dict(zip(IMAGE_IDS["train"], sample.dialogs, strict=True)),
    )
    dialogs = [by_image[image] for image in experiment.phase.split.image_ids[batches[0].ids]]
    expected = [
        n_pair_loss(scores, turn.target)
        for d in dialogs
        for scores, turn in zip(literal.scores(d), d.rounds, strict=True)
    ]
    loss = jax.jit(experiment.loss)(trained.params, batches[0], KEYS.dropout)
    assert loss == pytest.approx(np.mean(expected), abs=1e-5)
    assert (
        experiment.evaluate(trained.params).items()
        < stored(finished_run, "evaluation/val/metrics.json").items()
    )


def test_a_phase_that_has_not_run_may_change_on_resume(cli, run_copy):
    resume = "--config", run_copy / "config.json", "--workdir", run_copy
    cli.result(*resume, "--config.joint.losses=1e+2 * stage_one")
    assert RunFolder(run_copy).read().settings.joint.terms == [(100, "stage_one")]
    assert "hast.clip_norm was 0.0" in cli.error(*resume, "--config.hast.clip_norm=1")
