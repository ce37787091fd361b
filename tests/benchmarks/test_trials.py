"""The runs behind docs/results.md."""

import dataclasses
import re

import numpy as np
import pytest

from benchmarks import trial_runs
from benchmarks.trials import TRIALS, Trial
from hast_jax.core.files import read_json
from hast_jax.core.keys import flatten
from hast_jax.data.synthetic import scenes
from hast_jax.recipes.loading import load_settings

SETTINGS = {name: load_settings(*trial.arguments()) for name, trial in TRIALS.items()}
MARKED = {"hast.own_history": 0.5, "model.marks_own_answers": True}


def differences(*names):
    a, b = (flatten(dataclasses.asdict(SETTINGS[name])) for name in names)
    return {key: b[key] for key in a if a[key] != b[key]}


@pytest.mark.parametrize(
    ("control", "trial", "expected"),
    [
        ("hacan_paper_1", "hacan_placebo_1", {"hast.control": "placebo"}),
        ("hacan_paper_2", "hacan_no_advantage_2", {"hast.control": "no_advantage"}),
        ("hacan_paper_0", "hacan_renormalized_0", {"hast.renormalize": True}),
        ("hacan_paper_0", "hacan_exact", {"hast.top_k": 99}),
        ("hacan_paper_0", "hacan_paper_2", {"seed": 2}),
        ("hciae_paper", "hciae_no_advantage", {"hast.control": "no_advantage"}),
        ("synergistic_paper", "pool_10", {"model.rerank_pool": 10, "joint.epochs": 1}),
        ("rerank_top", "rerank_residual", {"model.rerank_design": "residual"}),
        ("synergistic", "synergistic_alone", {"model.reranker": False}),
        ("generative", "generative_alone", {"model.reranker": False}),
        ("history_control", "history_own", {"hast.own_history": 0.5}),
        ("true_history_1", "own_history_1", MARKED),
        ("transformer_true", "transformer_own", MARKED),
        ("scenes_paper_2", "scenes_placebo_2", {"hast.control": "placebo"}),
    ],
)
def test_compared_trials_differ_only_in_what_is_tested(control, trial, expected):
    assert TRIALS[control].start == TRIALS[trial].start != ""
    assert differences(control, trial) == expected


def test_a_trial_waits_for_its_start_and_is_not_reused_with_other_settings(tmp_path):
    trials = {"first": Trial("late_fusion"), "next": Trial("demo", start="first")}
    sources = {"sample": tmp_path / "absent"}
    with pytest.raises(SystemExit, match=r"first stopped; see .*first\.log"):
        list(trial_runs.run_all(trials, tmp_path, sources, jobs=1))
    assert "absent does not exist" in (tmp_path / "first.log").read_text()
    assert not (tmp_path / "next.log").exists()

    (tmp_path / "first").mkdir()
    with pytest.raises(SystemExit, match="first was trained with other settings"):
        trial_runs.run_all(trials, tmp_path, {"sample": tmp_path / "other"}, jobs=1)


def test_about_half_the_rounds_of_the_generated_scenes_follow_a_pick(tmp_path):
    scenes.write_split(tmp_path, "val", range(200), picks=2)
    data, needs_answer = read_json(tmp_path / "visdial_1.0_val.json")["data"], []
    for dialog in data["dialogs"]:
        for question in (data["questions"][turn["question"]] for turn in dialog["dialog"]):
            about_it = bool(re.search(r"\bits?\b", question))
            if not about_it:
                picked = question == "pick one of them"
            needs_answer.append(about_it and picked)
    assert np.mean(needs_answer) == pytest.approx(0.5, abs=0.05)
