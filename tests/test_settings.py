import dataclasses
from pathlib import Path

import pytest

from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.settings import flatten

ROOT = Path(__file__).parents[1]


def test_a_file_with_a_variant_and_overrides():
    overrides = ["--config.hast.top_k=99", "--config.hast.renormalize", "--config.seed", "3"]
    settings = load_settings(f"{ROOT}/configs/hacan_hast.py:small", overrides)
    assert (settings.model.hidden_size, settings.seed) == (128, 3)
    assert (settings.hast.top_k, settings.hast.renormalize) == (99, True)


def test_the_default_schedule_is_the_papers():
    settings = load_settings("hacan_hast")
    supervised, hast = (
        [phase.learning_rate_in(epoch) for epoch in range(phase.epochs)]
        for phase in (settings.supervised, settings.hast)
    )
    assert supervised == [1e-3] * 10 + [5e-4] * 5
    assert hast == [1e-4] * 5 + [5e-5] * 5


def test_the_synergistic_schedule_runs_on_across_both_phases():
    settings = load_settings("synergistic")
    phases = settings.supervised, settings.joint
    rates = [phase.learning_rate_in(epoch) for phase in phases for epoch in range(phase.epochs)]
    assert rates == [1e-3 * 0.25 ** (epoch // 7) for epoch in range(22)]
    assert settings.supervised.epochs == 7


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("demo", "--config.model.hiden_size=3", "Did you mean model.hidden_size"),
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
    assert [key for key in keys if f"`{key}`" not in manual] == []
