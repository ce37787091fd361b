"""Two-stage runs, ensembles, dense fine-tuning and generation, through the command line."""

import json
import shutil

import numpy as np
import pytest

from hast_jax.evaluation.predictor import Predictor
from hast_jax.main import main
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun
from tests.command_line import FITTING, training
from tests.samples import IMAGE_IDS, OPTIONS, dialog_file, write_json, write_run

JOINT = "joint.epochs=40", "joint.learning_rate=0.02", "joint.decay_every=99", "hast.epochs=0"
ON_TRAIN = "--split", "train", "--checkpoint", "latest"


@pytest.fixture(scope="module")
def generative_run(source_dir, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("generative")
    arguments = training(
        workdir,
        source_dir,
        *FITTING,
        *JOINT,
        "supervised.epochs=1",
        "model.mfb_size=16",
        config="synergistic_generative",
    )
    assert main([str(argument) for argument in arguments]) == 0
    return workdir


def read(path):
    return json.loads(path.read_text())


def test_both_stages_are_reported_once_both_are_trained(cli, generative_run, source_dir):
    metrics = cli.result("evaluate", "--workdir", generative_run, "--phase", "joint")
    folder, dialogs = (
        generative_run / "evaluation" / "val_joint",
        source_dir / "visdial_1.0_val.json",
    )
    first, final = (
        cli.result("score", "--dialogs", dialogs, "--ranks", folder / name)
        for name in ("stage_one_ranks.json", "ranks.json")
    )
    assert metrics["stage_one"] == first
    assert final.items() <= metrics.items()
    assert "stage_one" not in cli.result(
        "evaluate", "--workdir", generative_run, "--phase", "supervised"
    )


def test_the_generative_decoder_and_the_reranker_both_learn(cli, generative_run, tmp_path):
    evaluate = "evaluate", "--workdir", generative_run, *ON_TRAIN, "--output", tmp_path
    early, late = (cli.result(*evaluate, "--phase", phase) for phase in ("supervised", "joint"))
    assert early["mrr"] < 0.5
    assert late["stage_one"]["mrr"] > 0.8
    # An untrained re-ranker would shuffle the four best options, for an MRR of about 0.52.
    assert late["mrr"] > 0.8


def test_the_true_answers_place_changes_no_rank(cli, generative_run, source_copy, tmp_path):
    content = read(source_copy / "visdial_1.0_val.json")
    for dialog in content["data"]["dialogs"]:
        last = dialog["dialog"][-1]  # Its answer is in no history.
        last["gt_index"] = (last["gt_index"] + 1) % len(last["answer_options"])
        last["answer"] = last["answer_options"][last["gt_index"]]
    write_json(source_copy / "visdial_1.0_val.json", content)
    cli.result(
        "evaluate", "--workdir", generative_run, "--source_dir", source_copy, "--output", tmp_path
    )
    assert read(tmp_path / "ranks.json") == read(
        generative_run / "evaluation" / "val" / "ranks.json"
    )


@pytest.mark.parametrize(
    ("configs", "flags", "combine"),
    [
        (("synergistic_generative", "late_fusion"), (), "standardize"),
        (("synergistic_generative", "late_fusion"), ("--combine", "sum"), "sum"),
        (("hciae_hast", "late_fusion"), (), "standardize"),
        (("late_fusion", "late_fusion:small"), (), "sum"),
    ],
)
def test_an_ensemble_ranks_by_its_members_scores(
    cli, sample, tmp_path, monkeypatch, configs, flags, combine
):
    for config in configs:
        write_run(tmp_path / config, sample, config)
    seen, score = [], Predictor._scores
    monkeypatch.setattr(Predictor, "_scores", lambda *given: seen.append(score(*given)) or seen[-1])
    members = [part for config in configs for part in ("--workdir", tmp_path / config)]
    metrics = cli.result("evaluate", *members, *flags, "--output", tmp_path)
    assert (metrics["combine"], len(metrics["members"])) == (combine, 2)
    (stages, [other]), val = seen, TrainedRun.load(tmp_path / configs[0]).split("val")
    for name, stage in zip(("ranks.json", "stage_one_ranks.json"), stages[::-1], strict=False):
        for record in read(tmp_path / name):
            index, t, count = record["image_id"] - 60, record["round_id"] - 1, len(record["ranks"])
            rows = [own[index, t, :count] for own in (stage, other)]
            total = sum(row / row.std() if combine == "standardize" else row for row in rows)
            best_first = val.listed_dialog(index).options[t, np.argsort(record["ranks"])]
            assert best_first.tolist() == val.dialog(index).options[t, np.argsort(-total)].tolist()


def test_members_with_different_val_dialogs_are_refused(cli, run_copy, finished_run):
    config = read(run_copy / "config.json")
    config["data"]["train_on_val"] = 0.6
    write_json(run_copy / "config.json", config)
    assert "different dialogs" in cli.error(
        "evaluate", "--workdir", run_copy, "--workdir", finished_run
    )


def test_generate_writes_answers_best_first(cli, generative_run, finished_run, tmp_path):
    flags = "--limit", 2, "--beam_width", 3, "--output", tmp_path
    assert cli.result("generate", "--workdir", generative_run, *flags)["rounds"] == 7
    records, data = read(tmp_path / "answers.json"), dialog_file(IMAGE_IDS["val"], seed=1)["data"]
    asked = [
        data["questions"][turn["question"]] for d in data["dialogs"][:2] for turn in d["dialog"]
    ]
    assert [record["question"] for record in records] == asked
    for record in records:
        scores = [answer["score"] for answer in record["answers"]]
        assert scores == sorted(scores, reverse=True)
        assert len({answer["text"] for answer in record["answers"]}) == 3
    assert "model.decoder=generative" in cli.error("generate", "--workdir", finished_run)


def test_a_joint_phase_adds_a_reranker_to_a_run_without_one(
    cli, finished_run, source_dir, tmp_path
):
    recipe = f"init_from={finished_run}", "model.reranker=True", "supervised.epochs=0"
    assert "model.reranker is False there" in cli.error(*training(tmp_path, source_dir, *recipe))

    recipe += (
        *JOINT,
        "joint.frozen=embeddings,encoder,candidates",
        "joint.losses=stage_two",
        "joint.epochs=100",
    )
    recipe += "model.dropout=0", "batch_size=11", "model.rerank_top=13", "model.rerank_pool=12"
    cli.result(*training(tmp_path, source_dir, *recipe))
    assert "no trained re-ranker" in cli.messages
    assert len(RunFolder(tmp_path).checkpoints("joint").notes("start")["val"]) == 1
    both = cli.result("evaluate", "--workdir", tmp_path, *ON_TRAIN)
    before = cli.result(
        "evaluate", "--workdir", finished_run, "--split", "train", "--output", tmp_path
    )
    assert both["stage_one"]["mrr"] == pytest.approx(before["mrr"])
    assert both["mrr"] > 0.7 > 0.5 > before["mrr"]


def test_dense_fine_tuning_holds_out_a_part_and_marks_the_other(
    cli, finished_run, source_dir, tmp_path
):
    source, workdir = tmp_path / "val only", tmp_path / "run"
    shutil.copytree(source_dir, source, ignore=shutil.ignore_patterns("*train*"))
    recipe = "supervised.epochs=0", "hast.epochs=0", "dense.epochs=30", "dense.learning_rate=0.02"
    recipe += (
        f"init_from={finished_run}",
        "data.train_on_val=0.6",
        "dense.decay_every=99",
        "model.dropout=0",
    )
    assert "no train dialog has any" in cli.error(*training(workdir, source, *recipe))

    # The relevant options are not the true answers, so only the dense labels can teach them.
    dense = [
        {
            "image_id": d["image_id"],
            "round_id": 1,
            "gt_relevance": np.eye(OPTIONS)[d["dialog"][0]["gt_index"] - 1].tolist(),
        }
        for d in read(source / "visdial_1.0_val.json")["data"]["dialogs"]
    ]
    write_json(source / "visdial_1.0_val_dense_annotations.json", dense)
    held_out = cli.result(*training(workdir, source, *recipe))
    assert (held_out["dialogs"], held_out["ndcg_rounds"]) == (2, 2)
    assert "trained_dialogs" not in held_out

    evaluate = "evaluate", "--workdir", workdir
    fitted = cli.result(*evaluate, "--split", "train", "--checkpoint", "latest")
    assert (fitted["dialogs"], fitted["trained_dialogs"], fitted["ndcg"]) == (3, 3, 1)
    whole = cli.result(*evaluate, "--source_dir", source)
    assert (whole["dialogs"], whole["trained_dialogs"]) == (5, 3)
    assert whole["held_out"].items() <= held_out.items()
    inherited = cli.result(*evaluate, "--source_dir", source_dir, "--split", "train")
    assert inherited["trained_dialogs"] == 11
