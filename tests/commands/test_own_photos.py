"""From a folder of photos with everyday names and a spreadsheet's CSV, to a chat and a report."""

import io
import json

from tests.command_line import training
from tests.extraction.test_extract_backbones import write_dinov2
from tests.extraction.test_extract_photos import random_photo, write_photos

PHOTOS = [
    *("Beach day (1).JPG", "café.jpg", "IMG_2034.jpeg", "2024-07-01 12.30.png", "7.jpg"),
    *(f"day {day}/DSC0000{n}.JPG" for day in (1, 2) for n in (1, 2, 3)),
]


def test_no_other_step_is_needed(cli, tmp_path, monkeypatch):
    photos, run = write_photos(tmp_path / "Summer", *PHOTOS), tmp_path / "run"
    rows = [
        f"{name.replace('/', '\\') * (t == 0)};{dialog if t == 0 else ''};Is it {t}?;{(n + t) % 4}"
        for n, name in enumerate(PHOTOS)
        for dialog in (1, 2)
        for t in range(2)
    ]
    sheet = "\r\n".join(["Image;Dialog;Question;Answer", *rows])
    (photos / "dialogs.csv").write_bytes(sheet.encode("utf-8-sig"))
    weights = "--weights", write_dinov2(tmp_path / "weights", depth=1)
    cli.result("extract", "--images", photos, "--output", photos / "features.h5", *weights)
    trained = cli.result(*training(run, photos, "hast.epochs=0", "max_steps=1"))
    assert "shared_images" not in trained

    seen = {}
    for split in ("train", "val"):
        cli.result("evaluate", "--workdir", run, "--split", split)
        ranks = json.loads((run / "evaluation" / split / "ranks.json").read_text())
        seen[split] = {record["image_id"].replace("\\", "/") for record in ranks}
        assert {record["dialog_id"] for record in ranks} == {"1", "2"}
    assert seen["train"] | seen["val"] == set(PHOTOS) and not seen["train"] & seen["val"]
    files = "--dialogs", photos / "dialogs.csv", "--ranks", run / "evaluation/val/ranks.json"
    assert cli.result("score", *files)["mrr"] == trained["mrr"]

    random_photo(99, (40, 30)).save(photos / "one more.jpg")
    cli.result("extract", "--images", photos, "--output", photos / "features.h5", *weights)
    assert cli.result("evaluate", "--workdir", run)["mrr"] == trained["mrr"]

    def chat(*flags):
        monkeypatch.setattr("sys.stdin", io.StringIO("Is it 0?\n"))
        return cli.output("chat", "--workdir", run, *weights, *flags)

    by_name = chat("--image_id", "day 2/dsc00001")
    assert by_name == chat("--image", photos / PHOTOS[8]) != chat("--image", photos / PHOTOS[5])
    cli.result("report", "--workdir", run, "--images", photos, "--output", run / "report.html")
    assert "data:image/jpeg" in (run / "report.html").read_text()
