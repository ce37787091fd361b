import json

import pytest

from tests.command_line import result_of, start


def test_the_demo_learns_to_use_both_the_image_and_the_history(cli, tmp_path):
    metrics = result_of(start("--config", "demo", "--workdir", tmp_path, XLA_FLAGS=""))
    assert metrics["mrr"] >= 0.9
    for hidden in ("history", "image"):
        assert cli.result("evaluate", "--workdir", tmp_path, "--withhold", hidden)["mrr"] < 0.8
    report = cli.result(
        "report", "--workdir", tmp_path, "--output", tmp_path / "r.html", "--limit", 50
    )
    assert report["sensitivity"]["withheld"]["interval"][1] < -0.25
    assert report["sensitivity"]["tampered"]["interval"][1] < -0.01
    log = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert log[-1]["phase"] == "hast" and log[-1]["val_mrr"] >= 0.9
    assert all(line["generated_data"] for line in (metrics, *log))


@pytest.mark.slow
def test_bfloat16_ends_within_half_a_point_of_float32(tmp_path):
    def mrr(precision):
        flags = "--workdir", tmp_path / precision, f"--config.model.precision={precision}"
        return result_of(start("--config", "demo", *flags, XLA_FLAGS=""))["mrr"]

    assert mrr("bfloat16") == pytest.approx(mrr("float32"), abs=0.005)
