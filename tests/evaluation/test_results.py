"""The command behind docs/results.md."""

import dataclasses

import pytest

from benchmarks import history_use, result_tables, trial_runs
from benchmarks.results import PAGE, with_tables
from benchmarks.trials import TRIALS, Trial
from hast_jax.core.files import write_json
from hast_jax.core.keys import flatten
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.trained_run import TrainedRun

SETTINGS = {name: load_settings(*trial.arguments()) for name, trial in TRIALS.items()}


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
        ("synergistic", "pool_10", {"model.rerank_pool": 10, "joint.epochs": 1}),
    ],
)
def test_compared_trials_differ_only_in_what_is_tested(control, trial, expected):
    assert TRIALS[control].start == TRIALS[trial].start != ""
    assert differences(control, trial) == expected


def test_a_trial_waits_for_its_start_and_is_not_reused_with_other_settings(tmp_path):
    trials = {"first": Trial("late_fusion"), "next": Trial("demo", start="first")}
    flags = [f"--config.data.source_dir={tmp_path / 'absent'}"]
    with pytest.raises(SystemExit, match=r"first stopped; see .*first\.log"):
        trial_runs.run_all(trials, tmp_path, flags, jobs=1)
    assert "absent does not exist" in (tmp_path / "first.log").read_text()
    assert not (tmp_path / "next.log").exists()

    (tmp_path / "first").mkdir()
    with pytest.raises(SystemExit, match="first was trained with other settings"):
        trial_runs.run_all(trials, tmp_path, [*flags, "--config.seed=1"], jobs=1)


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
    rows = {label: cells[0] for label, *cells in result_tables.contrast_rows(tmp_path)}
    assert rows["HAST - No advantage"] == "-2.00 (-2.00, -2.00)"
    assert rows["HAST, k = 99 - No advantage"] == "-1.00 (-1.00, -1.00)"


def test_only_the_marked_tables_are_rewritten():
    page = "Text\n\n<!-- table: a -->\n\n| old |\n|---|\n\nMore\n\n| kept |\n"
    table = result_tables.markdown(["x", "y"], [["1", "2"]])
    expected = "Text\n\n<!-- table: a -->\n\n| x | y |\n|---|---|\n| 1 | 2 |\n\nMore\n\n| kept |\n"
    assert with_tables(page, {"a": table}) == expected
    for name in ("models", "arms", "contrasts", *result_tables.ABLATIONS):
        assert f"<!-- table: {name} -->\n\n|" in PAGE.read_text()
