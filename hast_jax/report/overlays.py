"""What a sample's attention is drawn on: its photo and its boxes, where there are any."""

import base64
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hast_jax.data.split import Split
from hast_jax.data.synthetic.scenes import Thing, things_in
from hast_jax.extraction.photos import PhotoFile
from hast_jax.tasks.task import Task

PHOTO_SIDE = 560

Boxes = list[list[float]]  # left, top, right and bottom, from 0 to 1


class Scene(NamedTuple):
    photo: str  # a JPEG in base64, or nothing
    aspect: float  # height over width
    region_count: int
    regions: Boxes
    names: list[str]  # the class of each region, or nothing
    things: list[Thing]  # what each region of a generated scene shows, or nothing
    objects: dict[int, list[float]]  # the corners of each option that is in the picture, by its id
    target: int | None


def scene_of(task: Task, split: Split, dialog: Any, photos: Mapping[int, PhotoFile]) -> Scene:
    encoded, size = "", np.zeros(0)
    if dialog.image_id in photos:
        photo = photos[dialog.image_id].read()
        size = np.array(photo.size)
        photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
        photo.save(content := io.BytesIO(), "JPEG", quality=85)
        encoded = base64.b64encode(content.getvalue()).decode()

    objects = task.object_boxes(dialog)
    target = int(dialog.targets[-1]) if objects else None
    regions, count, names, things = list(objects.values()), len(objects), [], []
    if split.images:
        image = split.images.image(dialog.image_id)
        size = image.size if len(image.size) and image.size.all() else size
        regions, count = image._replace(size=size).unit_boxes().tolist(), len(image.features)
        names = split.images.classes(dialog.image_id) if split.images.has_classes else []
        things = things_in(image.features) if split.generated else []
    aspect = size[1] / size[0] if len(size) else 0.75
    if len(names) != len(regions):  # Some regions have no class, and nothing tells which.
        names = []
    if len(things) != len(regions):
        things = []
    return Scene(encoded, float(aspect), count, regions, names, things, objects, target)
