import json
import shutil

import numpy as np
import pytest

from hast_jax.data.loader import Loader
from hast_jax.evaluation.predictor import Predictor
from tests.command_line import contents, training
from tests.samples import IMAGE_IDS, OPTIONS, dialog_file, write_features, write_h5, write_json


def records_of(run):
    return json.loads((run / "evaluation" / "val" / "ranks.json").read_text())


def test_score_agrees_with_evaluate_and_with_the_files(cli, run_copy, source_copy, tmp_path):
    relevances = [n % 3 / 2 for n in range(OPTIONS)]
    dense = [{"image_id": 60, "round_id": 3, "gt_relevance": relevances}]
    dense_path = write_json(source_copy / "visdial_1.0_val_dense_annotations.json", dense)
    output, dialogs = tmp_path / "out", source_copy / "visdial_1.0_val.json"
    flags = "--source_dir", source_copy, "--output", output, "--phase", "supervised"
    evaluated = cli.result("evaluate", "--workdir", run_copy, *flags)
    assert evaluated["checkpoint"].startswith("checkpoints/supervised/best/")
    assert evaluated == json.loads((output / "metrics.json").read_text())

    ranks = output / "ranks.json"
    scored = cli.result("score", "--dialogs", dialogs, "--ranks", ranks, "--dense", dense_path)
    assert "ndcg" in scored
    assert scored.items() <= evaluated.items()
    rounds = [t for d in json.loads(dialogs.read_text())["data"]["dialogs"] for t in d["dialog"]]
    pairs = zip(json.loads(ranks.read_text()), rounds, strict=True)
    true_ranks = [record["ranks"][turn["gt_index"]] for record, turn in pairs]
    assert scored["mean_rank"] == pytest.approx(sum(true_ranks) / len(rounds))


def test_a_test_split_gets_the_ranks_of_its_last_rounds(cli, run_copy, tmp_path):
    content = dialog_file(IMAGE_IDS["val"], seed=1)
    for dialog in content["data"]["dialogs"]:
        *earlier, last = dialog["dialog"]
        for turn in earlier:
            del turn["answer_options"], turn["gt_index"]
        del last["answer"], last["gt_index"]
    write_json(tmp_path / "visdial_1.0_test.json", content)
    write_features(tmp_path / "features_test.h5", IMAGE_IDS["val"])
    flags = "--source_dir", tmp_path, "--split", "test", "--output", tmp_path
    assert "mrr" not in cli.result("evaluate", "--workdir", run_copy, *flags)
    last_rounds = {record["image_id"]: record for record in records_of(run_copy)}
    assert json.loads((tmp_path / "ranks.json").read_text()) == list(last_rounds.values())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda records: records.pop(2), "no ranks for 1 rounds, first image 60, round 3"),
        (lambda records: records[1].update(ranks=[1] * OPTIONS), "each of 1 to 13 once"),
        (lambda records: records[1]["ranks"].append(1), "each of 1 to 13 once"),
        (lambda records: records[1].update(ranks=[1.5] * OPTIONS), "each of 1 to 13 once"),
        (lambda records: records[1].update(ranks="1 2"), "must be a list of numbers"),
        (lambda records: records.append(records[0]), "image 60, round 1 is ranked twice"),
        (lambda records: records[1].update(ranks=list(range(OPTIONS))), "each of 1 to 13 once"),
        (
            lambda records: records[1].update(image_id=1),
            "no ranks for 1 rounds, first image 60, round 2",
        ),
    ],
)
def test_a_faulty_submission_is_refused(cli, finished_run, source_dir, tmp_path, spoil, message):
    records = records_of(finished_run)
    spoil(records)
    ranks, dialogs = (
        write_json(tmp_path / "ranks.json", records),
        source_dir / "visdial_1.0_val.json",
    )
    assert message in cli.error("score", "--dialogs", dialogs, "--ranks", ranks)


def test_data_that_would_give_a_wrong_score_is_refused(cli, run_copy, source_copy):
    before, evaluate = (
        contents(run_copy),
        ("evaluate", "--workdir", run_copy, "--source_dir", source_copy),
    )
    shutil.copy(source_copy / "visdial_1.0_val.json", source_copy / "visdial_0.9_val.json")
    assert "contains all of v0.9" in cli.error(*evaluate, "--version", "0.9")
    write_features(source_copy / "features_val.h5", IMAGE_IDS["val"], width=9)
    assert "the run's are 5 wide" in cli.error(*evaluate, "--version", "1.0")
    assert contents(run_copy) == before


def test_a_folder_that_cannot_be_evaluated_is_named(cli, run_copy, tmp_path):
    assert "is not a run folder" in cli.error("evaluate", "--workdir", tmp_path)
    assert "no phase warmup" in cli.error("evaluate", "--workdir", run_copy, "--phase", "warmup")


def test_files_that_are_named_but_absent_are_not_replaced_by_the_runs(cli, run_copy):
    evaluate = "evaluate", "--workdir", run_copy
    assert "Found no features" in cli.error(*evaluate, "--features", run_copy / "typo.h5")
    assert "no visdial_0.9_val.json" in cli.error(*evaluate, "--version", "0.9")


def test_other_features_must_be_named_and_get_their_own_output(cli, run_copy, source_copy):
    cli.result(*training(run_copy, source_copy))
    before = contents(run_copy)
    write_h5(
        source_copy / "features_val.h5", image_id=IMAGE_IDS["val"], features=np.ones((5, 2, 5))
    )
    assert "the val features (" in cli.error("evaluate", "--workdir", run_copy)
    cli.result("evaluate", "--workdir", run_copy, "--features", source_copy)
    assert before.items() < contents(run_copy).items()


def test_a_run_from_another_machine_prepares_its_data_here(cli, run_copy, source_dir, tmp_path):
    config = json.loads((run_copy / "config.json").read_text())
    config["data"]["data_dir"] = str(tmp_path / "their home")
    write_json(run_copy / "config.json", config)
    cli.result("evaluate", "--workdir", run_copy, "--source_dir", source_dir)
    assert not (tmp_path / "their home").exists()


@pytest.mark.parametrize("withhold", ["", "history"])
def test_a_very_long_dialog_is_scored_apart_and_changes_no_score(sample, withhold):
    model, split = sample.model("hciae_hast"), sample.split
    params, dialogs = sample.params(model), [split.dialog(index) for index in range(len(split))]
    first = dialogs[4]
    dialogs[4] = first._replace(
        **{name: np.concatenate([getattr(first, name)] * 5) for name in split.BY_ROUND}
    )
    with_outlier = split.variants(range(len(split)), dialogs)
    loader = Loader(with_outlier, 6, 2, model.layout(training=False))
    shapes = {batch.targets.shape: indices.tolist() for indices, batch in loader.in_order()}
    assert shapes.keys() == {(2, 1, 20), (2, 3, 4)}
    assert shapes[2, 1, 20] == [4]

    expected, scores = (
        Predictor(model, own, 6, withhold).scores(params)[0] for own in (split, with_outlier)
    )
    np.testing.assert_allclose(scores[:, :4], expected, atol=1e-5)
    assert np.isfinite(scores[:, 4:, 0]).sum(axis=1).tolist() == [0] * 4 + [16] + [0] * 6
