import jax
import jax.numpy as jnp
import pytest

from hast_jax.models.text.lstm.table_lstm import table_lstm
from hast_jax.runs.checkpoints import Checkpoints
from hast_jax.selfcheck import agreement, timing, trials
from hast_jax.selfcheck.compilers import Compilers
from hast_jax.training import memory
from tests.command_line import result_of, start

QUICK = "selfcheck", "--recipe", "hciae_hast", "--no_timing"


@pytest.fixture(autouse=True)
def little_data(monkeypatch):
    monkeypatch.setattr(trials, "_DIALOGS", 8)
    monkeypatch.setattr(trials, "WORDS", 50)
    monkeypatch.setattr("hast_jax.tasks.visdial.task._ANSWERS", 500)
    monkeypatch.setattr("hast_jax.tasks.visdial.task._REGIONS", (36, 6))


def test_it_passes_on_four_devices():
    result = result_of(start(*QUICK, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4"))
    assert next(iter(result)) == "passed" and result["passed"] is True
    assert (result["devices"], result["resume"]) == ("4 x cpu", "passed")
    exact, rounded, *in_dense = result["agreement"]
    assert [row["recipe"] for row in in_dense] == ["hciae_hast model.sentence_layout=dense"] * 2
    assert (exact["precision"], rounded["precision"]) == ("float32", "bfloat16")
    assert 0 < exact["errors"]["gradients"] < 1e-5 < rounded["errors"]["gradients"] < 0.1


def test_it_passes_with_a_reranker(cli):
    assert cli.result("selfcheck", "--recipe", "hacan_synergistic", "--no_timing")["passed"] is True


def with_wrong_values(*arguments):
    return jax.tree.map(lambda part: part.at[..., 0].set(0), table_lstm(*arguments))


def with_wrong_gradient(arithmetic, inputs, weights, *others):
    return table_lstm(arithmetic, inputs, jax.lax.stop_gradient(weights), *others)


def with_nan(*arguments):
    return jax.tree.map(lambda part: part * jnp.nan, table_lstm(*arguments))


@pytest.mark.parametrize("kernel", [with_wrong_values, with_wrong_gradient, with_nan])
def test_a_wrong_kernel_fails(cli, monkeypatch, kernel):
    monkeypatch.setattr("hast_jax.models.text.lstm.reader.table_lstm", kernel)
    assert "wrong results for hciae_hast in float32" in cli.error(*QUICK)
    assert "WRONG" in cli.messages


def test_a_checkpoint_that_comes_back_changed_fails(cli, monkeypatch):
    def forget_the_optimizer(checkpoints, like):
        state = checkpoints.restore_state(like)
        return state._replace(optimizer=jax.tree.map(jnp.zeros_like, state.optimizer))

    monkeypatch.setattr(Checkpoints, "resume", forget_the_optimizer)
    assert "does not resume as it was" in cli.error(*QUICK)


def test_it_names_the_fastest_settings_and_the_hours_that_follow_from_them(cli, monkeypatch):
    def start_timing(timed, compilers):
        def rate(trial):
            model = trial.settings.model
            fastest = (model.sentence_layout, model.precision) == ("dense", "float32")
            return 123_287 / 3600 * (2 if fastest else 1) / (1 + (trial.phase.name != "supervised"))

        return lambda: list(map(rate, timed))

    monkeypatch.setattr(timing, "_start", start_timing)
    figures = cli.result(*QUICK[:-1])["timing"]
    assert figures["best"] == {"sentence_layout": "dense", "precision": "float32"}
    hours = {name: own["estimated_hours"] for name, own in figures["schedules"].items()}
    assert hours == pytest.approx({"hacan_hast": 15 / 2 + 10, "synergistic": 7 / 2 + 15})
    assert "--config.model.sentence_layout=dense --config.model.precision=float32" in cli.messages


def test_a_step_that_does_not_fit_is_not_timed(tmp_path, monkeypatch):
    trial = trials.Trials(tmp_path).of("hciae_hast", *agreement.SMALL, phase="supervised")
    monkeypatch.setattr(timing, "_SECONDS", 0.01)
    with Compilers() as compilers:
        rates = timing._start([trial], compilers)
        assert rates()[0] > 0
        monkeypatch.setattr(memory, "usable_bytes", lambda: 1000)
        assert rates() == [0]
    schedules = timing._schedules([trial] * 4, [1, 1, 1, 0])
    assert [own["estimated_hours"] is None for own in schedules.values()] == [False, True]


def test_an_unknown_recipe_is_refused(cli):
    assert "--recipe must be one of hacan_hast, " in cli.error("selfcheck", "--recipe", "hacan")
