"""The builders and the prepared data through TFDS's own calls, as docs/data.md shows them."""

import json
import pickle
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

from hast_jax.errors import UserError
from hast_jax.tfds_builders.guesswhat import GuesswhatGames
from hast_jax.tfds_builders.image_features import ImageFeatures
from hast_jax.tfds_builders.origins import Origin
from hast_jax.tfds_builders.visdial import VisdialDialogs
from tests.game_samples import write_games
from tests.samples import IMAGE_IDS, as_text, dialog_file, regions_of

MANUAL = (Path(__file__).parents[2] / "docs" / "data.md").read_text()
READING, BUILDING = re.findall(
    r"```python\n(.*?)```", MANUAL.partition("## Prepared")[2], re.DOTALL
)


def reading_example(data_dir, dialogs_dir, images_dir):
    digest, version = Path(dialogs_dir).parts[-2:]
    code = READING.replace("DIGEST:2.1.0", f"{digest}:{version}")
    places = {"DATA": data_dir, "DIALOGS_DIR": dialogs_dir, "IMAGES_DIR": images_dir}
    return re.sub(r'"([A-Z_]+)"', lambda name: repr(str(places[name[1]])), code)


@pytest.fixture
def prepared(cli, source_dir, tmp_path):
    flags = f"--config.data.source_dir={source_dir}", f"--config.data.data_dir={tmp_path}/cli"
    return cli.result("prepare", "--config", "hacan_hast", *flags)["val"]


def test_the_manual_turns_a_record_into_its_text_and_regions_with_tfds_alone(prepared, tmp_path):
    code = reading_example(tmp_path / "cli", prepared["dialogs_dir"], prepared["images_dir"])
    code += (
        "import json, sys\nassert not {'hast_jax', 'tensorflow'} & set(sys.modules)\n"
        "print(json.dumps([caption, rounds, regions.tolist()]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    caption, rounds, regions = json.loads(output.splitlines()[-1])
    first = as_text(dialog_file(IMAGE_IDS["val"], seed=1), options=True)[0]
    assert (caption, rounds) == (first["caption"], first["dialog"])
    assert regions == regions_of(first["image_id"]).tolist()


def test_the_manuals_example_reads_what_release_0_1_0_prepared(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path)
    val = json.loads((tmp_path / "runs/hciae/run.json").read_text())["data"]["val"]
    data_dir, names = tmp_path / "prepared", {}
    folders = (
        data_dir / name / Origin(**val[part]).digest / "2.0.0"
        for name, part in (("visdial_dialogs", "dialogs"), ("image_features", "features"))
    )
    exec(reading_example(data_dir, *folders), names)
    [source] = (tmp_path / "sources").glob(f"*/{Path(val['dialogs']['files'][0]).name}")
    assert names["rounds"] == as_text(json.loads(source.read_text()), options=True)[0]["dialog"]


def test_the_builders_make_what_prepare_makes(prepared, source_dir, tmp_path):
    names = {}
    code = BUILDING.replace('"DIR"', repr(str(source_dir))).replace('"DATA"', repr(str(tmp_path)))
    exec(code, names)
    assert [record["image_id"] for record in names["dialogs"]] == list(IMAGE_IDS["val"])
    assert sorted(record["image_id"] for record in names["images"]) == list(IMAGE_IDS["val"])
    for key in ("dialogs_dir", "images_dir"):
        place = Path(prepared[key]).relative_to(tmp_path / "cli")
        assert (tmp_path / place / "dataset_info.json").exists()


def test_games_are_built_into_tfdss_default_folder_and_survive_pickling(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default"))
    builder = tfds.builder("guesswhat_games", source_dir=write_games(tmp_path / "g"), split="val")
    builder.download_and_prepare()
    assert isinstance(builder, GuesswhatGames) and str(tmp_path / "default") in builder.data_dir
    assert pickle.loads(pickle.dumps(builder)).dialog(4).game_id == builder.dialog(4).game_id
    assert len(pickle.loads(pickle.dumps(builder.as_data_source("dialogs")))) == 5


@pytest.mark.parametrize(
    ("builder", "options", "cause"),
    [
        (VisdialDialogs, {"source_dir": ""}, "Give source_dir"),
        (VisdialDialogs, {"source_dir": "", "config": "abc"}, "holds no visdial_dialogs/abc"),
        (VisdialDialogs, {"config": "abc"}, "not abc"),
        (VisdialDialogs, {"source_version": "0.9"}, "has no visdial_0.9_train"),
        (VisdialDialogs, {"file_format": "tfrecord"}, "array_record"),
        (ImageFeatures, {"split": "test"}, "no features for test"),
    ],
)
def test_a_builder_names_what_it_lacks(source_dir, builder, options, cause):
    with pytest.raises(UserError, match=cause):
        builder(**{"source_dir": source_dir} | options)
