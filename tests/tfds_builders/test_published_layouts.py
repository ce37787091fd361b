"""The feature files of other VisDial code, each written here as that code writes it."""

import base64
import os
import pickle

import lmdb
import numpy as np
import pytest

from hast_jax.data.preparation import prepare_for_training
from hast_jax.errors import UserError
from hast_jax.tasks.visdial.data import VisdialData
from tests.core.test_pickles import Call
from tests.samples import IMAGE_IDS, regions_of, write_h5, write_json

ALL_IDS = [*IMAGE_IDS["train"], *IMAGE_IDS["val"]]
SIZE = [640, 480]


def boxes_of(image_id):
    return 10 * np.arange(1, 1 + 4 * len(regions_of(image_id)), dtype="<f4").reshape(-1, 4)


def encoded(array):
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def padded(image_ids):
    return [np.pad(regions_of(own), ((0, own % 3), (0, 0))) for own in image_ids]


def write_dan(folder):
    for split, image_ids in IMAGE_IDS.items():
        ids = list(image_ids)[::-1]
        ends = np.cumsum([0, *(len(regions_of(own)) for own in ids)])
        boxes = np.concatenate(list(map(boxes_of, ids)))
        write_h5(
            folder / f"{split}_btmup_f.hdf5",
            image_features=np.concatenate(list(map(regions_of, ids))),
            pos_boxes=np.column_stack([ends[:-1], ends[1:]]),
            image_bb=boxes,
            spatial_features=np.pad(boxes / (2 * SIZE), ((0, 0), (0, 2))),
        )
        index = {own: ids.index(own) for own in image_ids}
        (folder / f"{split}_imgid2idx.pkl").write_bytes(pickle.dumps(index, 2))


def write_lmdb(folder, pack=encoded):
    with (
        lmdb.open(str(folder / "visdial_img_feat.lmdb")) as database,
        database.begin(write=True) as txn,
    ):
        txn.put(b"keys", pickle.dumps([b"%d" % own for own in ALL_IDS]))
        for own in ALL_IDS:
            record = {"image_w": "640", "image_h": "480", "num_boxes": str(len(boxes_of(own)))}
            record |= {"boxes": pack(boxes_of(own)), "features": pack(regions_of(own))}
            txn.put(b"%d" % own, pickle.dumps(record))


def write_lmdb_of_arrays(folder):
    write_lmdb(folder, np.array)


def write_seven_columns(folder):
    for split, image_ids in IMAGE_IDS.items():
        rows = (
            [
                own,
                *SIZE,
                len(boxes_of(own)),
                encoded(boxes_of(own)),
                encoded(regions_of(own)),
                "AAAA",
            ]
            for own in image_ids
        )
        lines = ("\t".join(map(str, row)) for row in rows)
        (folder / f"visdial_{split}.tsv.0").write_text("\r\n".join(lines))


def write_lua(folder, name="data_img.h5", key="images_{}"):
    write_h5(folder / name, **{key.format(s): padded(ids[::-1]) for s, ids in IMAGE_IDS.items()})
    names = {
        f"unique_img_{split}": [f"val2014/COCO_val2014_{own:012}.jpg" for own in ids[::-1]]
        for split, ids in IMAGE_IDS.items()
    }
    write_json(folder / "visdial_params.json", names)


def write_fga(folder):
    write_lua(folder, "frcnn_features_new", "{}_features")


def write_hciae(folder):
    write_lua(folder)
    records = {f"img_{s}": [{"imgId": own} for own in ids[::-1]] for s, ids in IMAGE_IDS.items()}
    write_json(folder / "visdial_params.json", records)


def write_npy(folder):
    for own in ALL_IDS:
        np.save(folder / f"COCO_train2014_{own:012}.npy", regions_of(own))


def write_npz(folder):
    for own in ALL_IDS:
        arrays = {"x": regions_of(own), "bbox": boxes_of(own), "image_w": 640, "image_h": 480}
        np.savez_compressed(folder / f"{own}.jpg.npz", **arrays)


@pytest.fixture
def folder(source_copy):
    for path in source_copy.glob("*.h5"):
        path.unlink()
    return source_copy


def prepare(folder, **keys):
    return prepare_for_training(VisdialData(source_dir=str(folder), **keys))


@pytest.mark.parametrize(
    ("write", "has_boxes"),
    [
        *((own, True) for own in (write_dan, write_lmdb, write_lmdb_of_arrays)),
        *((own, True) for own in (write_seven_columns, write_npz)),
        *((own, False) for own in (write_lua, write_fga, write_hciae, write_npy)),
    ],
)
def test_each_image_gets_its_own_regions(folder, write, has_boxes):
    write(folder)
    for name, split in prepare(folder).items():
        for image_id in IMAGE_IDS[name]:
            image = split.images.image(image_id)
            assert image.features.tolist() == regions_of(image_id).tolist()
            assert image.boxes.tolist() == (boxes_of(image_id).tolist() if has_boxes else [])
            assert image.size.tolist() == SIZE * has_boxes


@pytest.mark.parametrize(
    ("write", "ids"), [(write_dan, "val_imgid2idx.pkl"), (write_fga, "visdial_params.json")]
)
def test_the_file_of_ids_is_asked_for(folder, write, ids):
    write(folder)
    (folder / ids).unlink()
    with pytest.raises(UserError, match=f"holds no image ids.*{ids}"):
        prepare(folder)


def test_changed_ids_or_arrays_are_prepared_anew(folder):
    write_dan(folder)
    prepare(folder)
    (folder / "val_imgid2idx.pkl").write_bytes(pickle.dumps({60 + k: k for k in range(5)}))
    assert prepare(folder)["val"].images.image(60).features.tolist() == regions_of(64).tolist()
    write_npy(folder)
    prepare(folder, features="*.npy")
    np.save(folder / f"COCO_train2014_{60:012}.npy", np.ones((1, 5)))
    assert prepare(folder, features="*.npy")["val"].images.image(60).features.tolist() == [[1] * 5]


def test_flickr_arrays_do_not_mix_with_cocos_of_the_same_id(folder):
    write_npy(folder)
    for own in IMAGE_IDS["val"]:
        np.save(folder / f"VisualDialog_val2018_{own:012}.npy", np.ones((1, 5)))
    assert prepare(folder)["val"].images.image(60).features.tolist() == [[1] * 5]


@pytest.mark.parametrize("write", [write_dan, write_lmdb, write_npy])
def test_no_layout_runs_a_pickle(folder, write):
    write(folder)
    planted = Call(os.mkdir, (str(folder / "it ran"),))
    (folder / "train_imgid2idx.pkl").write_bytes(pickle.dumps(planted))
    np.save(folder / "1.npy", np.array([planted]))
    if write is write_lmdb:
        write_lmdb(folder, lambda _: planted)
    with pytest.raises(UserError, match=r"was not run|are never run"):
        prepare(folder)
    assert not (folder / "it ran").exists()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_lmdb, "visdial_img_feat.lmdb/data.mdb"),
        (write_npz, "60.jpg.npz"),
        (write_npy, f"COCO_train2014_{60:012}.npy"),
    ],
)
def test_a_cut_file_says_so(folder, write, name):
    write(folder)
    os.truncate(folder / name, (folder / name).stat().st_size - 9)
    with pytest.raises(UserError, match=f"{name} (is cut off|has .* transfer stopped early)"):
        prepare(folder)
