"""`table`, on copies of one run whose configs and scores are edited."""

import json
import shutil

import pytest

from tests.samples import write_json


@pytest.fixture
def make_run(finished_run, tmp_path):
    def make(name, mrr, **changes):
        ignored = shutil.ignore_patterns("tensorboard")
        run = shutil.copytree(finished_run, tmp_path / name, ignore=ignored)
        write_json(run / "config.json", json.loads((run / "config.json").read_text()) | changes)
        metrics = {"mrr": mrr, "mean_rank": 10 * mrr, "dialogs": 5, "split": "val"}
        write_json(run / "evaluation" / "val" / "metrics.json", metrics)
        return run

    return make


def test_each_format_has_the_mean_and_deviation_of_each_config(cli, make_run):
    runs = [make_run(f"base_seed{n}", mrr, seed=n) for n, mrr in enumerate((0.25, 0.5, 0.75))]
    runs.insert(1, make_run("=a|b_2%", 0.125, batch_size=9, log_every=7))
    base, other = cli.result("table", "--workdir", *runs)["groups"]
    assert (base["name"], base["seeds"], base["settings"]) == ("base", [0, 1, 2], {"batch_size": 4})
    assert base["metrics"]["mrr"] == {"mean": 0.5, "deviation": 0.25}
    assert other["metrics"]["mrr"] == {"mean": 0.125, "deviation": None}
    assert cli.output("table", "--workdir", *runs, "--format", "markdown").splitlines() == [
        "| Runs | Seeds | MRR | Mean rank |",
        "|---|---:|---:|---:|",
        "| base | 3 | 0.5000 ± 0.2500 | 5.00 ± 2.50 |",
        r"| =a\|b_2% | 1 | 0.1250 | 1.25 |",
    ]
    assert cli.output("table", "--workdir", *runs, "--format", "csv").splitlines() == [
        "name,seeds,mrr_mean,mrr_deviation,mean_rank_mean,mean_rank_deviation",
        "base,3,0.5,0.25,5.0,2.5",
        "'=a|b_2%,1,0.125,,1.25,",
    ]
    assert cli.output("table", "--workdir", *runs, "--format", "latex").splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"Runs & Seeds & MRR & Mean rank \\",
        r"\hline",
        r"base & 3 & 0.5000 $\pm$ 0.2500 & 5.00 $\pm$ 2.50 \\",
        r"=a\textbar{}b\_2\% & 1 & 0.1250 & 1.25 \\",
        r"\end{tabular}",
    ]


def test_runs_belong_together_only_if_their_starts_do(cli, make_run):
    starts = make_run("a", 0), make_run("b", 0, seed=1), make_run("c", 0, max_steps=2)
    runs = [make_run(f"tuned_{n}", 0.5, init_from=str(own)) for n, own in enumerate(starts)]
    groups = cli.result("table", "--workdir", *runs)["groups"]
    assert [(own["name"], own["settings"]) for own in groups] == [
        ("tuned", {"init_from.max_steps": 0}),
        ("tuned_2", {"init_from.max_steps": 2}),
    ]


def test_a_run_that_lies_where_its_start_did_is_read_once(cli, make_run, tmp_path):
    run = make_run("tuned", 0.5, init_from=str(tmp_path / "tuned"))
    assert cli.result("table", "--workdir", run)["groups"][0]["seeds"] == [0]


def test_a_row_names_the_weights_that_each_run_picked(cli, finished_run):
    metrics = json.loads((finished_run / "evaluation" / "val" / "metrics.json").read_text())
    [scored] = cli.result("table", "--workdir", finished_run)["groups"][0]["scored"]
    assert scored == {key: metrics[key] for key in ("phase", "epoch", "stage")}


def test_a_run_that_would_count_twice_or_lacks_the_scores_is_refused(cli, make_run, tmp_path):
    first, second = make_run("a", 0.5), make_run("b", 0.5)
    assert "have the same config and seed" in cli.error(
        "table", "--workdir", first, "--workdir", second
    )
    assert "no evaluation test. It has val" in cli.error(
        "table", "--workdir", first, "--evaluation", "test"
    )
    assert "is not a run folder" in cli.error("table", "--workdir", tmp_path)
