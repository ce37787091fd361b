import numpy as np
import pytest

from hast_jax.core.tallies import Tally
from hast_jax.evaluation.comparison import compare, compare_metrics
from tests.game_samples import TRAIN, write_lines
from tests.samples import dialog_file, write_json


def ranks_file(path, content, rank):
    """The true answer has that rank in every round."""
    records = []
    for dialog in content["data"]["dialogs"]:
        for round_id, turn in enumerate(dialog["dialog"], start=1):
            ranks = [other + 1 for other in range(len(turn["answer_options"])) if other + 1 != rank]
            ranks.insert(turn["gt_index"], rank)
            records.append({"image_id": dialog["image_id"], "round_id": round_id, "ranks": ranks})
    return write_json(path, records)


def test_sides_of_one_and_of_several_files(cli, tmp_path):
    content = dialog_file(range(5))
    command = "compare", "--dialogs", write_json(tmp_path / "val.json", content)
    first, second, third = (ranks_file(tmp_path / f"{n}.json", content, n) for n in (1, 2, 3))
    same = cli.result(*command, "--ranks", second, "--ranks", second)
    assert same["mrr"] == {"a": 0.5, "b": 0.5, "difference": 0, "interval": [0, 0]}
    seeds = cli.result(*command, "--ranks", second, third, "--ranks", first)["mean_rank"]
    assert (seeds["a_runs"], seeds["difference"], seeds["interval"]) == ([2, 3], -1.5, [-1.5, -1.5])
    assert "--ranks twice" in cli.error(*command, "--ranks", first, second)


def test_one_dialog_has_a_difference_but_no_interval(cli, tmp_path):
    content = dialog_file([4])
    first, second = (ranks_file(tmp_path / f"{n}.json", content, n) for n in (1, 2))
    dialogs = "--dialogs", write_json(tmp_path / "val.json", content)
    result = cli.result("compare", *dialogs, "--ranks", second, "--ranks", first)
    assert result["mrr"] == {"a": 0.5, "b": 1, "difference": 0.5, "interval": None}


def test_guesses(cli, tmp_path):
    games = write_lines(tmp_path / "guesswhat.valid.jsonl", TRAIN)
    right = [{"game_id": game["id"], "guess": game["object_id"]} for game in TRAIN]
    one_wrong = [{**right[0], "guess": 100 + 7 * (right[0]["guess"] == 100)}, *right[1:]]
    a, b, short = (
        write_json(tmp_path / f"{n}.json", g) for n, g in enumerate([right, one_wrong, right[1:]])
    )
    command = "compare", "--dialogs", games, "--ranks", a, "--ranks"
    assert cli.result(*command, b)["error"]["difference"] == pytest.approx(1 / 7)
    partly = cli.result(*command, short)
    assert (partly["dialogs"], partly["guesses_passed_over"]) == (6, 1)


def test_intervals_cover_the_truth_95_times_in_100():
    """Rounds of a dialog move together, and both systems share each dialog's difficulty."""
    rng, covered, trials = np.random.default_rng(0), 0, 1000
    for _ in range(trials):
        rounds = rng.integers(1, 11, 300)
        a = rounds * rng.beta(2, 3, 300)
        b = a + rounds * rng.normal(0.01, 0.05, 300) + rng.normal(0, 0.1, 300) * rounds**0.5
        low, high = compare([Tally(a, rounds)], [Tally(b, rounds)], resamples=1000)["interval"]
        covered += low <= 0.01 <= high
    assert 0.93 <= covered / trials <= 0.97, covered


def test_each_metric_gets_the_interval_of_a_literal_bootstrap():
    rng = np.random.default_rng(1)
    counts = {"all": rng.integers(1, 11, 40), "twin": np.ones(40), "some": np.arange(40) % 2}
    a, b = ({name: Tally(rng.random(40) * n, n) for name, n in counts.items()} for _ in "ab")
    results = compare_metrics([a], [b], resamples=300)
    for name, rounds in counts.items():
        dialogs, draws, means = np.flatnonzero(rounds), np.random.default_rng(0), []
        for _ in range(300):
            drawn = dialogs[draws.integers(len(dialogs), size=len(dialogs))]
            means.append(sum(b[name].sums[drawn] - a[name].sums[drawn]) / sum(rounds[drawn]))
        assert results[name]["interval"] == pytest.approx(np.percentile(means, [2.5, 97.5]))
