"""A tiny DETR against the literal one, and its regions through every command."""

import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import hast_jax
from hast_jax.errors import UserError
from hast_jax.extraction.backbones import Extractor
from tests import samples
from tests.extraction.test_extract_backbones import random_photo, write_weights
from tests.reference.detr import RESNET, detr
from tests.report.test_report import Page
from tests.tiny_bert import write_bert
from tests.training.test_transformer_runs import BRIEF, training

DEPTHS, LAYERS, HEADS, WIDTH, QUERIES = (2, 3, 2, 2), 2, 2, 16, 12
NAMES = ["<b>big</b> dog", "cat", "dog"]


def write_detr(folder, no_object=0.0, **changes):
    layers, norms, channels = {f"{RESNET}.conv1": (2, 3, 7, 7)}, {"bn1": 2}, 2
    for stage, depth in enumerate(DEPTHS):
        for at in (f"layer{stage + 1}.{block}" for block in range(depth)):
            inner = 2 << stage
            shapes = (inner, channels, 1, 1), (inner, inner, 3, 3), (4 * inner, inner, 1, 1)
            for n, shape in enumerate(shapes, start=1):
                layers[f"{RESNET}.{at}.conv{n}"], norms[f"{at}.bn{n}"] = shape, shape[0]
            if at.endswith(".0"):
                layers[f"{RESNET}.{at}.downsample.0"] = 4 * inner, channels, 1, 1
                norms[f"{at}.downsample.1"] = 4 * inner
            channels = 4 * inner
    layers |= {
        "model.input_projection": (WIDTH, channels, 1, 1),
        "model.decoder.layernorm": (WIDTH,),
    }
    layers["class_labels_classifier"] = len(NAMES) + 1, WIDTH
    layers |= {
        f"bbox_predictor.layers.{n}": (own, WIDTH) for n, own in enumerate([WIDTH, WIDTH, 4])
    }
    config = {"model_type": "detr", "activation_function": "relu", "dilation": False}
    for side, kinds in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        sizes = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": 10}
        config |= {f"{side}_{key}": size for key, size in sizes.items()}
        for at in (f"model.{side}.layers.{n}" for n in range(LAYERS)):
            layers |= {f"{at}.fc1": (10, WIDTH), f"{at}.fc2": (WIDTH, 10)}
            layers[f"{at}.final_layer_norm"] = (WIDTH,)
            for name in (f"{at}.{kind}_attn" for kind in kinds):
                layers |= {f"{name}.{own}_proj": (WIDTH, WIDTH) for own in ("q", "k", "v", "out")}
                layers[f"{name}_layer_norm"] = (WIDTH,)
    config |= {"position_embedding_type": "sine", "d_model": WIDTH, "num_queries": QUERIES}
    config |= {"id2label": dict(enumerate(NAMES)), **changes}
    queries = {"model.query_position_embeddings.weight": (QUERIES, WIDTH)}
    path = write_weights(folder, layers, queries, **config) / "model.safetensors"
    tensors, rng = load_file(path), np.random.default_rng(0)
    ranges = {
        "weight": (0.5, 1),
        "bias": (0, 0.1),
        "running_mean": (0, 0.1),
        "running_var": (0.5, 1),
    }
    for name, count in norms.items():
        for part, bounds in ranges.items():
            tensors[f"{RESNET}.{name}.{part}"] = rng.uniform(*bounds, count).astype(np.float32)
    for name, tensor in tensors.items():  # These scales make the queries find different things.
        tensor *= 8 if "encoder_attn.q_proj" in name else 0.2 if "self_attn.out" in name else 1
        if name.endswith("norm.weight"):
            tensor[:] = 1 + tensor / 10
    projection = tensors["model.input_projection.weight"]
    projection -= projection.mean(axis=1, keepdims=True)
    tensors["class_labels_classifier.bias"][-1] += no_object
    save_file(tensors, path)
    return folder


def expected_regions(folder, photo, size):
    pixels = np.asarray(photo.resize(size, Image.Resampling.BILINEAR)) / 255
    pixels = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    tensors = load_file(folder / "model.safetensors")
    vectors, chances, corners = detr(tensors, pixels, DEPTHS, LAYERS, HEADS)
    best = chances[:, :-1].max(axis=1)
    order = np.argsort(-best)
    return vectors[order], corners.clip(0, 1)[order] * (photo.size * 2), chances[order, :-1]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_detr(tmp_path_factory.mktemp("detr"))


def test_a_batch_of_mixed_shapes_gives_each_photos_own_objects(cli, weights, tmp_path):
    resized = {(90, 60): (1200, 800), (61, 80): (800, 1049), (300, 49): (1333, 218)}
    photos = [random_photo(n, size) for n, size in enumerate(resized)]
    for n, photo in enumerate(photos):
        photo.save(tmp_path / f"{n}.png")
    flags = "--backbone", "detr-resnet-50", "--weights", weights, "--batch_size", 3
    cli.result("extract", "--images", tmp_path, "--output", tmp_path / "f.h5", *flags)
    with h5py.File(tmp_path / "f.h5") as file:
        assert file["class_names"].asstr()[()].tolist() == NAMES
        for n, photo in enumerate(photos):
            vectors, boxes, chances = expected_regions(weights, photo, resized[photo.size])
            count = np.sum(chances.max(axis=1) > 0.5)
            assert file["num_boxes"][n] == count
            np.testing.assert_allclose(file["features"][n, :count], vectors[:count], atol=3e-3)
            np.testing.assert_allclose(file["boxes"][n, :count], boxes[:count], atol=0.02)
            classes = [*chances[:count].argmax(axis=1), *[-1] * (QUERIES - count)]
            assert file["classes"][n].tolist() == classes
            assert not file["features"][n, count:].any()
        assert len(set(file["num_boxes"])) == len(photos)


def test_a_photo_without_objects_keeps_one_unnamed_region(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jax.default_backend", lambda: "gpu")
        extractor = Extractor("detr-resnet-50", write_detr(tmp_path, no_object=9))
    image = extractor.regions(photo := random_photo(size=(60, 60)))
    vectors, boxes, _ = expected_regions(tmp_path, photo, (800, 800))
    assert image.classes == []
    np.testing.assert_allclose(image.features, vectors[:1], atol=3e-3)
    np.testing.assert_allclose(image.boxes, boxes[:1], atol=0.02)


def test_no_shape_of_photo_outgrows_its_canvas(weights):
    backbone = Extractor("detr-resnet-50", weights).backbone
    sizes = {
        (1, 1): (800, 800),
        (9000, 2): (1333, 1),
        (1, 1400): (1, 1333),
        (640, 427): (1199, 800),
    }
    for size, expected in sizes.items():
        assert backbone.resized(Image.new("RGB", size)).size == expected
        assert np.greater_equal(backbone.canvas(*expected), expected).all()


@pytest.mark.parametrize("changes", [{"dilation": True}, {"model_type": "yolos"}, {"id2label": 1}])
def test_another_kind_of_detector_is_refused(tmp_path, changes):
    with pytest.raises(UserError, match="does not describe it as plain DETR"):
        Extractor("detr-resnet-50", write_detr(tmp_path, **changes))


def test_from_photos_to_a_run_a_chat_and_named_boxes(
    cli, weights, source_copy, tmp_path, monkeypatch
):
    (photos := tmp_path / "photos").mkdir()
    for image_id in (own for ids in samples.IMAGE_IDS.values() for own in ids):
        random_photo(image_id, (60, 60)).save(photos / f"{image_id}.png")
    features, run, page = tmp_path / "regions.h5", tmp_path / "run", tmp_path / "r.html"
    flags = "--backbone", "detr-resnet-50", "--weights", weights
    cli.result("extract", "--images", photos, "--output", features, *flags)
    model = write_bert(tmp_path / "bert")
    cli.result(*training(run, source_copy, model, *BRIEF, f"data.features={features}"))
    assert json.loads((run / "run.json").read_text())["region_details"] == ["boxes", "class names"]

    loaded = hast_jax.load(run, weights=str(weights))
    talks = loaded.conversation(photos / "60.png"), loaded.conversation(image_id=60, caption="")
    np.testing.assert_allclose(*(own.scores("red?", ["yes", "a dog"]) for own in talks), rtol=1e-5)
    monkeypatch.setattr("sys.stdin", io.StringIO("red?\n"))
    said = cli.output("chat", "--workdir", run, "--image", photos / "60.png", "--weights", weights)
    assert talks[0].ask("red?")[0].text in said.splitlines()[1]

    cli.result("report", "--workdir", run, "--output", page, "--images", photos, "--samples", 1)
    names = loaded.run.split("val").classes(60)
    assert names and page.read_text().count('class="region named"') == 2 * len(names)
    assert [
        own.strip() for own in Page(page).text.splitlines() if own.strip() in NAMES
    ] == 2 * names
