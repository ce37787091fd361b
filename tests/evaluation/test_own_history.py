"""`evaluate --history own` against a loop that asks one question after another."""

import json

import jax
import numpy as np
import pytest

import hast_jax
from tests import samples
from tests.reference import START, Round
from tests.tiny_bert import write_bert
from tests.tiny_llama import write_llama
from tests.training.test_transformer_runs import training


def looped(talks_about, source_dir, split="train"):
    """Returns each round's ranks. Several conversations are an ensemble, which sums its scores."""
    data = json.loads((source_dir / f"visdial_1.0_{split}.json").read_text())["data"]
    for dialog in data["dialogs"]:
        talks = talks_about(dialog)
        for turn in dialog["dialog"]:
            question = data["questions"][turn["question"]].capitalize() + "?"
            options = [data["answers"][own] for own in turn["answer_options"]]
            scores = sum(talk.scores(question, options) for talk in talks)
            for talk in talks:
                talk.history.append((question, hast_jax.OwnAnswer(options[scores.argmax()])))
            yield (1 + np.argsort(np.argsort(-scores))).tolist()


def written(cli, folder, *flags):
    result = cli.result("evaluate", *flags, "--split", "train", "--output", folder)
    return result, [own["ranks"] for own in json.loads((folder / "ranks.json").read_text())]


def check(cli, tmp_path, expected, *flags):
    result, ranks = written(cli, tmp_path / "own", *flags, "--history", "own")
    assert (result["history"], ranks) == ("own", expected)
    assert ranks != written(cli, tmp_path / "true", *flags)[1]
    return result


def talks_of(*runs):
    models = list(map(hast_jax.load, runs))
    return lambda dialog: [own.conversation(image_id=dialog["image_id"]) for own in models]


def louder(params):
    params["encoder"] = jax.tree.map(lambda weights: 3 * weights, params["encoder"])


@pytest.mark.parametrize("configs", [["synergistic_generative"], ["hciae_hast", "late_fusion"]])
def test_two_stages_and_an_ensemble(cli, sample, source_dir, tmp_path, configs):
    runs = [tmp_path / config for config in configs]
    for run in runs:
        samples.write_run(run, sample, run.name, louder)
    flags = [part for run in runs for part in ("--workdir", run)]
    flags += ["--eval_batch_size", 4, *["--combine", "sum"] * (len(runs) > 1)]
    check(cli, tmp_path, list(looped(talks_of(*runs), source_dir)), *flags)


def test_only_the_models_own_answers_end_in_the_mark(cli, sample, source_dir, tmp_path):
    run = tmp_path / "run"
    literal = samples.write_run(run, sample, "hciae_hast", louder, marks_own_answers=True)
    check(cli, tmp_path, list(looped(talks_of(run), source_dir)), "--workdir", run)

    model, ids = hast_jax.load(run), sample.tokenizer.words.index
    talk, options = model.conversation(image_id=30), ["red", "two dog"]
    talk.history.append(("yes", hast_jax.OwnAnswer("the big red cat has")))
    for _ in range(2):
        talk.ask("yes")
    talk.correct(3, talk.history[2][1])
    said = [list(map(ids, answer.split()))[:4] for _, answer in talk.history]
    said = [*([*own[:3], START] for own in said[:2]), said[2], []]
    words = [list(map(ids, option.split())) for option in options]
    rounds = [Round([ids("yes"), ids("?")], answer, words, 0) for answer in said]
    expected = literal.scores(sample.dialogs[0]._replace(rounds=rounds))[-1]
    np.testing.assert_allclose(talk.scores("yes", options), expected, atol=1e-4)


def test_a_transformer_and_its_report(cli, source_dir, tmp_path):
    run, brief = tmp_path / "run", ("batch_size=11", "supervised.epochs=1", "joint.epochs=1")
    brief += "joint.own_history=0.5", "model.marks_own_answers=True"
    cli.result(*training(run, source_dir, write_bert(tmp_path / "bert"), *brief))
    own = check(cli, tmp_path, list(looped(talks_of(run), source_dir)), "--workdir", run)
    report = cli.result("report", "--workdir", run, "--split", "train", "--output", run / "r.html")
    # First rounds have no history, and the report leaves them out.
    lost = (
        (own["mrr"] - report["metrics"]["mrr"]) * own["rounds"] / (own["rounds"] - own["dialogs"])
    )
    assert report["sensitivity"]["own"]["difference"] == pytest.approx(lost)
    hast_jax.evaluate(run, history="own")
    assert (run / "evaluation" / "val_own_history" / "ranks.json").exists()
    flags = "evaluate", "--workdir", run, "--history", "own"
    assert "no answers to replace" in cli.error(*flags, "--withhold", "answers")


def test_a_published_model(cli, source_dir, tmp_path):
    model = hast_jax.load_pretrained(folder := write_llama(tmp_path / "model"))
    expected = looped(lambda dialog: [model.conversation(caption=dialog["caption"])], source_dir)
    flags = "--model", folder, "--source_dir", source_dir
    result = check(cli, tmp_path, list(expected), *flags)
    assert cli.result("evaluate", *flags, "--split", "train", "--history", "own") == result
