import json

import pytest

from hast_jax.data.batch import BatchLayout
from hast_jax.data.loader import Loader
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.lstm.encoder import LstmText
from tests.command_line import training
from tests.game_samples import FLAGS, TRAIN, GameSample, game, write_games, write_lines


def test_a_guesser_learns_its_games_and_writes_its_guesses(cli, tmp_path):
    others = [game(8, status="failure"), game(9, qas=[]), game(10, status="incomplete", qas=[])]
    played = [record for record in TRAIN if len(record["qas"]) <= 4]
    source, run = write_games(tmp_path / "games", played + others), tmp_path / "run"
    recipe = "batch_size=8", "supervised.epochs=20", "supervised.decay_every=99", "hast.epochs=1"
    flags = *recipe, "supervised.learning_rate=0.05", "model.dropout=0"
    result = cli.result(*training(run, source, *flags, config="guesswhat_hred_hast"), FLAGS[-1])
    assert result["train_left_out"] == {"failure": 1, "incomplete": 1, "no_question": 1}
    assert (result["games"], result["phase"]) == (5, "hast")

    fitted = cli.result("evaluate", "--workdir", run, "--split", "train", "--output", tmp_path)
    assert (fitted["error"], fitted["left_out"]) == (0, result["train_left_out"])
    guesses = json.loads((tmp_path / "guesses.json").read_text())
    assert [(g["game_id"], g["guess"]) for g in guesses] == [
        (g["id"], g["object_id"]) for g in played
    ]

    misled = [{**record, "object_id": 100 + (record["object_id"] == 100) * 7} for record in played]
    write_lines(tmp_path / "guesswhat.test.jsonl", misled[:3] + played[3:])
    test = cli.result("evaluate", "--workdir", run, "--source_dir", tmp_path, "--split", "test")
    assert test["error"] == pytest.approx(3 / 5)
    assert "is a run on guesswhat" in cli.error(*training(run, source))


def test_the_status_filter_can_admit_other_games(cli, tmp_path):
    source = write_games(
        tmp_path, [*TRAIN, game(8, status="failure"), game(9, status="incomplete")]
    )
    prepare = "prepare", "--config", "guesswhat_hacan_hast", f"--config.data.source_dir={source}"
    train = cli.result(*prepare, "--config.data.statuses=success,failure")["train"]
    assert (train["dialogs"], train["left_out"]) == (8, {"incomplete": 1})
    assert "no game with data.statuses" in cli.error(*prepare, "--config.data.statuses=failure")


def test_a_long_game_lengthens_only_its_own_batch(tmp_path):
    split = GameSample(tmp_path, with_images=False).split
    batches = list(
        Loader(
            split,
            2,
            1,
            BatchLayout(packer=LstmText(tokenizer=split.tokenizer, arithmetic=Arithmetic())),
            training=True,
        ).shuffled([0], range(4))
    )
    assert sorted(index for indices, _ in batches for index in indices) == list(range(7))
    assert sorted(batch.dialogs.round_mask.shape[-1] for _, batch in batches) == [6, 6, 6, 18]
    for indices, batch in batches:
        lengths = batch.dialogs.round_mask[0].sum(axis=1)[: len(indices)]
        assert lengths.tolist() == [len(TRAIN[index]["qas"]) for index in indices]
