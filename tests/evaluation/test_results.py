"""The command behind docs/results.md."""

import dataclasses
import os
import re
import shutil
import threading

import numpy as np
import pytest

from benchmarks import gain_tables, history_use, trial_runs
from benchmarks.jobs import run_jobs
from benchmarks.results import PAGE, TABLES, with_tables
from benchmarks.trials import FINAL, FINAL_OWN, TRIALS, Trial, with_starts
from hast_jax.core.files import read_json, write_json
from hast_jax.core.keys import flatten
from hast_jax.data.synthetic import scenes
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.trained_run import TrainedRun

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


@pytest.mark.parametrize("at_once", [2, 5])
def test_a_job_that_waits_leaves_its_cores_to_a_later_one(monkeypatch, at_once):
    bound, cores, ended, later_ended = threading.local(), {}, [], threading.Event()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 7})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, own: setattr(bound, "cores", own))

    def run(name):
        cores[name] = bound.cores
        if name == "first":
            assert later_ended.wait(10)
        ended.append(name)
        later_ended.set()

    *_, last = run_jobs({"first": "", "next": "first", "later": ""}, run, at_once)
    assert last == "next"
    assert ended == ["later", "first", "next"]
    assert sorted([cores["first"], cores["later"]]) == [[3], [7]]


def test_history_use_agrees_with_evaluate_and_report(cli, run_copy, tmp_path):
    tallies = history_use.measure(TrainedRun.load(run_copy, kind="latest"))
    output = "--output", tmp_path / "report.html"
    report = cli.result("report", "--workdir", run_copy, "--checkpoint", "latest", *output)
    assert tallies["mrr"].mean == pytest.approx(report["metrics"]["mrr"])
    for kind in history_use.KINDS:
        assert tallies[kind].mean == pytest.approx(-report["sensitivity"][kind]["difference"])


def test_contrasts_are_in_points_and_pair_a_single_seed_with_its_twin(tmp_path):
    mrr = {"hacan_no_advantage_1": 0.44, "hacan_no_advantage_2": 0.42, "hacan_exact": 0.39}
    for name in TRIALS:
        tallies = {"mrr": mrr.get(name, 0.4), "withheld": 0.1, "tampered": 0.01}
        content = {key: [[10 * mean] * 3, [10] * 3] for key, mean in tallies.items()}
        write_json(tmp_path / name / trial_runs.PROBES_FILE, content)
    lines = [*TABLES["contrasts"].rows(tmp_path), *TABLES["exact"].rows(tmp_path)]
    rows = {label: cells[0] for label, *cells in lines}
    assert rows["HAST - No advantage"] == "-2.00 (-2.00, -2.00)"
    assert rows["HAST, k = 99 - No advantage"] == "-1.00 (-1.00, -1.00)"


def test_a_history_table_has_the_scores_of_table_and_the_gains_in_one_half(
    finished_run, source_dir, tmp_path
):
    dialogs = read_json(source_dir / "visdial_1.0_val.json")["data"]["dialogs"]

    def records(true_rank):
        for number, dialog in enumerate(dialogs):
            for round_id, turn in enumerate(dialog["dialog"], start=1):
                ranks = np.arange(len(turn["answer_options"])) - turn["gt_index"]
                ranks = (ranks + true_rank(number) - 1) % len(ranks) + 1
                yield {
                    "image_id": dialog["image_id"],
                    "round_id": round_id,
                    "ranks": ranks.tolist(),
                }

    # The second arm gains only with its own history, and only on the last three of five dialogs.
    for size, name in enumerate("ab", start=1):
        run = shutil.copytree(finished_run, tmp_path / name)
        write_json(run / "config.json", read_json(run / "config.json") | {"batch_size": size})
        for folder in (FINAL, FINAL_OWN):
            gains = (name, folder) == ("b", FINAL_OWN)
            ranks = records(lambda number, gains=gains: 2 - (gains and number >= 2))
            write_json(run / "evaluation" / folder / "ranks.json", list(ranks))
            write_json(run / "evaluation" / folder / "metrics.json", {"mrr": 0.5 + 0.25 * gains})
    none, arms = "+0.00 (+0.00, +0.00)", {"A": ["a"], "B": ["b"]}
    for half, gain in enumerate((none, "+50.00 (+50.00, +50.00)")):
        assert list(gain_tables.history_rows(tmp_path, half, arms))[1:] == [
            ("A", "0.5000", "0.5000", "", ""),
            ("B", "0.5000", "0.7500", none, gain),
        ]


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


def test_only_the_marked_tables_are_rewritten():
    page = "Text\n\n<!-- table: a -->\n\n| old |\n|---|\n\nMore\n\n| kept |\n"
    page += "\n<!-- table: b -->\n\n| not asked for |\n"
    assert with_tables(page, {"a": "| new |\n"}) == page.replace("| old |\n|---|", "| new |")
    assert list(with_starts(["pool_10"])) == ["primary", "pool_10"]
    assert {name for table in TABLES.values() for name in table.trials} <= TRIALS.keys()
    marked = set(re.findall(r"<!-- table: (\w+) -->\n\n\|", PAGE.read_text()))
    assert marked == TABLES.keys()
