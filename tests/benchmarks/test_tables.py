"""From finished runs to the tables of docs/results.md."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

from benchmarks import gain_tables, history_use, trial_runs
from benchmarks.results import PAGE, TABLES, with_tables
from benchmarks.trials import FINAL, FINAL_OWN, TRIALS, with_starts
from hast_jax.core.files import read_json, write_json
from hast_jax.runs.trained_run import TrainedRun
from tests.tiny_llama import write_llama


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


@pytest.fixture
def ranked_run(finished_run, source_dir, tmp_path):
    """Each file of ranks is given as the true answer's rank in the five val dialogs."""
    dialogs = read_json(source_dir / "visdial_1.0_val.json")["data"]["dialogs"]

    def record(dialog, round_id, true_rank):
        turn = dialog["dialog"][round_id - 1]
        ranks = np.arange(len(turn["answer_options"])) - turn["gt_index"]
        ranks = (ranks + true_rank - 1) % len(ranks) + 1
        return {"image_id": dialog["image_id"], "round_id": round_id, "ranks": ranks.tolist()}

    def write(name, evaluation, metrics, **files):
        if not (run := tmp_path / name).exists():
            shutil.copytree(finished_run, run)
            # Runs with equal settings would be grouped as seeds of one trial.
            size = len(list(tmp_path.glob("*/config.json")))
            write_json(run / "config.json", read_json(run / "config.json") | {"batch_size": size})
        write_json(run / "evaluation" / evaluation / "metrics.json", metrics)
        for file, true_ranks in files.items():
            records = [
                record(dialog, 1 + turn, rank)
                for dialog, rank in zip(dialogs, true_ranks, strict=True)
                for turn in range(len(dialog["dialog"]))
            ]
            write_json(run / "evaluation" / evaluation / f"{file}.json", records)

    return write


def test_two_stages_are_set_against_stage_one_and_the_control_in_the_second_half(
    ranked_run, tmp_path
):
    for name, control in gain_tables.TWO_STAGES.values():
        metrics = {"mrr": 0.7, "stage_one": {"mrr": 0.6}}
        ranked_run(name, FINAL, metrics, ranks=[3, 3, 1, 1, 1], stage_one_ranks=[1, 1, 2, 2, 2])
        ranked_run(control, FINAL, {"mrr": 0.55}, ranks=[1, 1, 3, 3, 3])
    cells = "0.7000", "0.6000", "+50.00 (+50.00, +50.00)", "0.5500", "+66.67 (+66.67, +66.67)"
    _, *rows = TABLES["two_stages"].rows(tmp_path)
    assert rows == [(recipe, *cells) for recipe in gain_tables.TWO_STAGES]


def test_a_history_table_has_the_scores_of_table_and_the_gains_in_one_half(ranked_run, tmp_path):
    for name, evaluation in (("a", FINAL), ("a", FINAL_OWN), ("b", FINAL)):
        ranked_run(name, evaluation, {"mrr": 0.5}, ranks=[2] * 5)
    ranked_run("b", FINAL_OWN, {"mrr": 0.75}, ranks=[2, 2, 1, 1, 1])
    none, arms = "+0.00 (+0.00, +0.00)", {"A": ["a"], "B": ["b"]}
    for half, gain in enumerate((none, "+50.00 (+50.00, +50.00)")):
        assert list(gain_tables.history_rows(tmp_path, half, arms))[1:] == [
            ("A", "0.5000", "0.5000", "", ""),
            ("B", "0.5000", "0.7500", none, gain),
        ]


def test_only_the_marked_tables_are_rewritten():
    page = "Text\n\n<!-- table: a -->\n\n| old |\n|---|\n\nMore\n\n| kept |\n"
    page += "\n<!-- table: b -->\n\n| not asked for |\n"
    assert with_tables(page, {"a": "| new |\n"}) == page.replace("| old |\n|---|", "| new |")
    assert list(with_starts(["pool_10"])) == ["primary", "pool_10"]
    assert {name for table in TABLES.values() for name in table.trials} <= TRIALS.keys()
    marked = set(re.findall(r"<!-- table: (\w+) -->\n\n\|", PAGE.read_text()))
    assert marked == TABLES.keys()


def test_the_table_of_photos_has_what_evaluate_prints(source_copy, tmp_path):
    model = write_llama(tmp_path / "model", sees=True)
    for dialog in read_json(source_copy / "visdial_1.0_val.json")["data"]["dialogs"][:2]:
        Image.new("RGB", (8, 8), "red").save(source_copy / f"{dialog['image_id']}.png")
    name, workdir = "published_photos", tmp_path / "runs"
    trials = {name: TRIALS[name]._replace(overrides=(f"model.pretrained={model}",))}
    assert list(trial_runs.run_all(trials, workdir, {"photos": source_copy}, jobs=1)) == [name]

    _, *rows = TABLES["photos"].rows(workdir)
    for row, folder, sees in zip(rows, ("without_image", "val"), (False, True), strict=True):
        printed = read_json(workdir / name / "evaluation" / folder / "metrics.json")
        assert printed["photos"] is sees
        assert row[1:3] == ("2", f"{printed['mrr']:.4f}")
    gain = float(rows[1][-1].split()[0])
    assert gain == pytest.approx(100 * (float(rows[1][2]) - float(rows[0][2])), abs=0.02)
