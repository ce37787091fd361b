import dataclasses
from pathlib import Path

import pytest

from hast_jax.core.keys import flatten
from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.settings import PHASES
from hast_jax.training.phases import plan_phases

ROOT = Path(__file__).parents[2]


def test_a_file_with_a_variant_and_overrides():
    overrides = ["--config.hast.top_k=99", "--config.hast.renormalize", "--config.seed", "3"]
    settings = load_settings(f"{ROOT}/configs/hacan_hast.py:small", overrides)
    assert (settings.model.hidden_size, settings.seed) == (128, 3)
    assert (settings.hast.top_k, settings.hast.renormalize) == (99, True)


def rates_by_epoch(sample, config, *overrides):
    """The sample's eleven dialogs make one step an epoch."""
    phases = plan_phases(load_settings(config, overrides), sample.split)
    return {phase.name: phase.learning_rates().tolist() for phase in phases if phase.steps}


def test_the_default_schedule_is_the_papers(sample):
    assert rates_by_epoch(sample, "hacan_hast") == {
        "supervised": pytest.approx([1e-3] * 10 + [5e-4] * 5),
        "hast": pytest.approx([1e-4] * 5 + [5e-5] * 5),
    }


def test_the_synergistic_schedule_runs_on_across_both_phases(sample):
    supervised, joint = rates_by_epoch(sample, "synergistic").values()
    assert supervised + joint == pytest.approx([1e-3 * 0.25 ** (epoch // 7) for epoch in range(22)])
    assert len(supervised) == 7


def test_a_linear_decay_follows_the_warm_up_and_ignores_a_cap_on_the_steps(sample):
    keys = "epochs=6", "warmup_steps=2", "decay_every=1", "learning_rate=8", "linear_decay"
    flags = [f"--config.hast.{key}" for key in keys]
    assert rates_by_epoch(sample, "hacan_hast", *flags)["hast"] == [4, 8, 8, 6, 4, 2]
    capped = rates_by_epoch(sample, "hacan_hast", *flags, "--config.max_steps=4")
    assert capped["hast"] == [4, 8, 8, 6]


def test_the_rate_warms_up_by_steps_and_falls_by_epochs(sample):
    keys = "epochs=3", "warmup_steps=4", "decay_every=1", "decay_rate=0.5", "learning_rate=8"
    overrides = "--config.batch_size=6", *(f"--config.hast.{key}" for key in keys)
    assert rates_by_epoch(sample, "hacan_hast", *overrides)["hast"] == pytest.approx(
        [2, 4, 3, 4, 2, 2]
    )
    assert rates_by_epoch(sample, "hacan_hast", "--config.hast.decay_rate=0")["hast"][5:] == [0] * 5


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("demo", "--config.model.hiden_size=3", "Did you mean model.hidden_size"),
        ("demo", "--config.model.encoder=hacn", "one of hacan, mfb, .* or module:Class, not hacn"),
        ("demo", "--config.hast.losses=hast + half * stage_one", '"half" in place of a number'),
        ("demo", "--config.hast.losses=hast +", "hast.losses must be one of stage_one, "),
        ("demo", "--config.hast.losses=stage_two", "trains only the re-ranker"),
        ("demo", "--config.hast.group_rates=encoder", 'as in "embeddings=0.1, encoder=2"'),
        ("demo", "--config.hast.optimizer=sgd", "hast.optimizer must be one of adamw"),
        ("demo", "--config.batch_size=many", "batch_size"),
        ("demo", "--config.batch_size=0", "batch_size must be at least 1"),
        ("demo", "--config.model.dropout=nan", "model.dropout must be at least 0 and below 1"),
        ("demo", "--config.data.version=2", "one of auto, 1.0, 0.9"),
        ("demo", "--batch_size=3", "batch_size"),
        ("demo", "seed=3", "Write --config.KEY=VALUE"),
        ("synergistic_generative", "--config.hast.epochs=1", "HAST does not work with the gen"),
        ("late_fusion", "--config.model.reranker", "No phase would train the re-ranker"),
        ("synergistic", "--config.model.rerank_pool=8", "needs 9 wrong answers"),
        ("synergistic_generative:dense", "--noconfig.model.reranker", "need a softmax"),
        ("late_fusion:small,dense", "--config.seed=0", "Set init_from"),
        ("late_fusion", "--config.supervised.epochs=0", "nothing to train"),
        ("demo", "--config.hast.own_history=1.5", "is a share, at most 1"),
        ("demo", "--config.supervised.own_history=0.5", "needs a trained model"),
        ("guesswhat_hred_hast", "--config.hast.own_history=0.5", "which a guesser does not"),
        ("demo", "--noconfig.model.hears_answers", "hast.losses changes answers"),
        ("vlm", "--noconfig.model.hears_answers", "not a guesser or vlm"),
        ("demo:dense", "--config.dense.losses=consistency", "cannot use rollouts"),
        ("hacan_own_history", "--config.hast.own_history=0", "teach the model the mark"),
        ("demo:tiny", "--config.seed=0", "not tiny"),
        ("hacan", "--config.seed=0", "neither a file nor one of demo, guesswhat_hacan_hast, "),
    ],
)
def test_mistakes_are_named(config, override, message):
    with pytest.raises(UserError, match=message):
        load_settings(config, [override])


def test_a_mistyped_key_in_a_config_file_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hast_jax.configs import hacan_hast\n"
        "def get_config():\n"
        "    config = hacan_hast.get_config()\n"
        "    config.hast.topk = 3\n"
        "    return config\n"
    )
    with pytest.raises(UserError, match=r"no key hast\.topk\. Did you mean hast\.top_k"):
        load_settings(str(tmp_path / "mine.py"))


def test_the_manual_explains_every_key():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    keys = flatten(dataclasses.asdict(load_settings("demo")))
    assert [
        key
        for key in keys
        if f"`{key}`" not in manual
        and not (key.startswith(PHASES) and f"`PHASE.{key.partition('.')[2]}`" in manual)
    ] == []
