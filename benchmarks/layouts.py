"""Times `prepare` on the same random features in each layout, at two sizes. It takes 6 GB."""

import argparse
import base64
import json
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import lmdb
import numpy as np

from benchmarks.commands import data_flags, timed
from hast_jax.core.files import local_path, write_json
from hast_jax.data.synthetic.random_dialogs import write_dialogs

REGIONS, WIDTH = 36, 2048
_FEATURES = np.random.default_rng(0).random((REGIONS, WIDTH), np.float32)
_BOXES = np.ones((REGIONS, 4), np.float32)


def _write_rows(path: Path, name: str, shape: tuple[int, ...], **others: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file.update(others)
        features = file.create_dataset(name, shape, np.float32)
        step = REGIONS if len(shape) == 2 else 1
        for start in range(0, shape[0], step):
            features[start : start + step] = _FEATURES


def _hdf5(folder: Path, images: int) -> None:
    shape = images, REGIONS, WIDTH
    _write_rows(folder / "features.h5", "features", shape, image_id=np.arange(images))


def _lua(folder: Path, images: int) -> None:
    _write_rows(folder / "data_img.h5", "images_train", (images, REGIONS, WIDTH))
    write_json(folder / "visdial_params.json", {"unique_img_train": list(range(images))})


def _dan(folder: Path, images: int) -> None:
    rows, spans = images * REGIONS, (np.arange(images)[:, None] + [0, 1]) * REGIONS
    boxes = {"image_bb": np.ones((rows, 4)), "spatial_features": np.ones((rows, 6))}
    path = folder / "train_btmup_f.hdf5"
    _write_rows(path, "image_features", (rows, WIDTH), pos_boxes=spans, **boxes)
    (folder / "train_imgid2idx.pkl").write_bytes(pickle.dumps({k: k for k in range(images)}))


def _encoded() -> dict[str, str]:
    """Like visdial-bert's files, it has 1,601 class probabilities for each region."""
    arrays = {"boxes": _BOXES, "features": _FEATURES, "cls_prob": _FEATURES[:, :1601]}
    texts = {name: base64.b64encode(own.tobytes()).decode() for name, own in arrays.items()}
    return {"image_w": "640", "image_h": "480", "num_boxes": str(REGIONS), **texts}


def _tsv(folder: Path, images: int) -> None:
    fields = "\t".join(_encoded().values())
    with (folder / "features.tsv").open("w") as file:
        file.writelines(f"{image_id}\t{fields}\n" for image_id in range(images))


def _lmdb(folder: Path, images: int) -> None:
    record = pickle.dumps(_encoded())
    with lmdb.open(str(folder / "features.lmdb"), map_size=2**36, sync=False) as database:
        for image_id in range(images):
            with database.begin(write=True) as transaction:
                transaction.put(b"%d" % image_id, record)


def _npy(folder: Path, images: int) -> None:
    for image_id in range(images):
        np.save(folder / f"{image_id}.npy", _FEATURES)


def _npz(folder: Path, images: int) -> None:
    for image_id in range(images):
        np.savez(folder / f"{image_id}.npz", features=_FEATURES, boxes=_BOXES)


WRITERS: dict[str, Callable[[Path, int], None]] = {
    write.__name__[1:]: write for write in (_hdf5, _dan, _lua, _tsv, _lmdb, _npy, _npz)
}


def measure(layout: str, gigabytes: float, scratch: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder, images = Path(name), round(gigabytes * 1e9 / _FEATURES.nbytes)
        write_dialogs(folder / "visdial_1.0_train.json", 2, 10, 100, 50, np.random.default_rng(0))
        with ProcessPoolExecutor(1) as writer:  # This process's peak would count in the command's.
            writer.submit(WRITERS[layout], folder, images).result()
        flags = data_flags(source_dir=folder, data_dir=folder / "prepared")
        return timed("prepare", "--config", "hacan_hast", "--split", "train", *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scratch", required=True, type=local_path)
    add("--layouts", nargs="+", choices=WRITERS, default=WRITERS)
    add("--gigabytes", nargs="+", type=float, default=(0.5, 2), help="of features in float32")
    arguments = parser.parse_args()
    for layout in arguments.layouts:
        sizes = {size: measure(layout, size, arguments.scratch) for size in arguments.gigabytes}
        print(json.dumps({layout: sizes}), flush=True)


if __name__ == "__main__":
    main()
