"""The networks against literal NumPy, and the tiny weights that all tests of `extract` use."""

import hashlib
import json
import math

import huggingface_hub
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file, save_file

from hast_jax.errors import UserError
from hast_jax.extraction.backbones import Extractor

WIDTH, HEADS, TRAINED_GRID = 8, 2, 23
CONVOLUTIONS = [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28]


def write_weights(folder, layers, others=(), seed=0, **config):
    random = np.random.default_rng(seed)
    tensors = {name: random.normal(size=shape) for name, shape in dict(others).items()}
    for name, shape in layers.items():
        tensors[f"{name}.weight"] = random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape)
        tensors[f"{name}.bias"] = random.normal(0.1, 0.1, shape[0])
    folder.mkdir(exist_ok=True)
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_dinov2(folder, depth=2, width=WIDTH, seed=0):
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    others = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + TRAINED_GRID**2, width),
    }
    for block in (f"encoder.layer.{layer}" for layer in range(depth)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = width, width
        layers |= {f"{block}.mlp.fc1": (12, width), f"{block}.mlp.fc2": (width, 12)}
        layers |= {f"{block}.norm{half}": (width,) for half in (1, 2)}
        others |= {f"{block}.layer_scale{half}.lambda1": (width,) for half in (1, 2)}
    config = {"num_hidden_layers": depth, "num_attention_heads": HEADS, "layer_norm_eps": 1e-6}
    return write_weights(folder, layers, others, seed, model_type="dinov2", **config)


def write_vgg(folder):
    channels = [3, 4, 5, *[6] * 10, 7]
    layers = {
        f"features.{number}": (channels[i + 1], channels[i], 3, 3)
        for i, number in enumerate(CONVOLUTIONS)
    }
    dense = {"pre_logits.fc1": (12, 7, 7, 7), "pre_logits.fc2": (10, 12, 1, 1)}
    return write_weights(folder, layers | dense)


def random_photo(seed=0, size=(90, 60)):
    colours = np.random.default_rng(seed).integers(0, 256, (6, 9, 3), np.uint8)
    return Image.fromarray(colours).resize(size)


def normalised(photo, side, resampling):
    pixels = np.asarray(photo.resize((side, side), resampling)) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def bicubic(before, after, a=-0.75):
    """PyTorch's: four taps without antialiasing, and the edge repeated."""
    matrix = np.zeros((after, before))
    for row in range(after):
        centre = (row + 0.5) * before / after - 0.5
        for tap in range(math.floor(centre) - 1, math.floor(centre) + 3):
            d = abs(tap - centre)
            near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
            matrix[row, min(max(tap, 0), before - 1)] += near if d <= 1 else far
    return matrix


def reference_dinov2(w, photo):
    def linear(name, x):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    pixels, corners = normalised(photo, 252, Image.Resampling.BICUBIC), range(0, 252, 14)
    patches = [pixels[:, y : y + 14, x : x + 14].ravel() for y in corners for x in corners]
    positions, resize = w["embeddings.position_embeddings"][0], bicubic(TRAINED_GRID, 18)
    x = linear("embeddings.patch_embeddings.projection", np.array(patches))
    x += np.kron(resize, resize) @ positions[1:]
    x = np.vstack([w["embeddings.cls_token"][0] + positions[:1], x])
    for block in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            linear(f"{block}.attention.attention.{name}", norm(f"{block}.norm1", x))
            for name in ("query", "key", "value")
        )
        heads = []
        for head in np.split(np.arange(WIDTH), HEADS):
            scores = np.exp(q[:, head] @ k[:, head].T / math.sqrt(len(head)))
            heads.append(scores / scores.sum(1, keepdims=True) @ v[:, head])
        attended = linear(f"{block}.attention.output.dense", np.hstack(heads))
        x = x + attended * w[f"{block}.layer_scale1.lambda1"]
        inner = linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        inner = inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = x + linear(f"{block}.mlp.fc2", inner) * w[f"{block}.layer_scale2.lambda1"]
    grid, corners = norm("layernorm", x)[1:].reshape(18, 18, -1), range(0, 18, 3)
    return np.array([grid[y : y + 3, x : x + 3].mean((0, 1)) for y in corners for x in corners])


def reference_vgg(w, photo):
    def layer(name, x, margin):
        kernel, padded = w[f"{name}.weight"], np.pad(x, [(0, 0), (margin,) * 2, (margin,) * 2])
        windows = sliding_window_view(padded, kernel.shape[2:], axis=(1, 2))
        x = np.einsum("iyxrc,oirc->oyx", windows, kernel, optimize=True)
        return np.maximum(x + w[f"{name}.bias"][:, None, None], 0)

    x = normalised(photo, 224, Image.Resampling.BILINEAR)
    for number in CONVOLUTIONS:
        x = layer(f"features.{number}", x, 1)
        if number in (2, 7, 14, 21, 28):
            x = np.max([x[:, row::2, column::2] for row in (0, 1) for column in (0, 1)], axis=0)
    fc7 = layer("pre_logits.fc2", layer("pre_logits.fc1", x, 0), 0)
    return {"vgg16-pool5": x.reshape(-1, 49).T, "vgg16-fc7": fc7.reshape(1, -1)}


def test_dinov2_gives_the_references_regions_and_their_boxes(tmp_path):
    path, photo = write_dinov2(tmp_path) / "model.safetensors", random_photo()
    extractor = Extractor("dinov2-small", tmp_path)
    features, boxes = extractor.features(photo)
    expected = reference_dinov2(load_file(path), photo)
    assert features.dtype == np.float16
    np.testing.assert_allclose(features, expected, rtol=6e-4, atol=2e-5)
    assert boxes[[0, 1, 35]].tolist() == [[0, 0, 15, 10], [15, 0, 30, 10], [75, 50, 90, 60]]
    assert extractor.digest == hashlib.sha256(path.read_bytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("name", "platform", "last_box"),
    [("vgg16-pool5", "cpu", [60, 120, 70, 140]), ("vgg16-fc7", "gpu", [0, 0, 70, 140])],
)
def test_vgg_gives_the_references_regions_by_both_convolutions(
    tmp_path, monkeypatch, name, platform, last_box
):
    path, photo = write_vgg(tmp_path) / "model.safetensors", random_photo(size=(70, 140))
    with monkeypatch.context() as patch:
        patch.setattr("jax.default_backend", lambda: platform)
        extractor = Extractor(name, tmp_path)
    features, boxes = extractor.features(photo)
    expected = reference_vgg(load_file(path), photo)[name]
    assert np.mean(expected > 0) > 0.2
    np.testing.assert_allclose(features, expected, rtol=1e-3, atol=1e-3)
    assert (len(boxes), boxes[-1].tolist()) == (len(expected), last_box)


def rewrite(name, value):
    def change(path):
        save_file(load_file(path) | {name: value.astype(np.float32)}, path)

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist. Give --weights"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is cut off"),
        (lambda path: path.with_name("config.json").write_text("[]"), "config.json beside it"),
        (lambda path: write_vgg(path.parent), "it has no encoder.*--backbone"),
        (lambda path: write_dinov2(path.parent, 1, 768), "is dinov2-base, not dinov2-small"),
        (rewrite("layernorm.weight", np.ones(3)), "other shapes"),
        (rewrite("layernorm.weight", np.full(WIDTH, 1e9)), "half precision cannot hold"),
    ],
)
def test_unsuitable_weights(tmp_path, damage, message):
    damage(write_dinov2(tmp_path) / "model.safetensors")
    with pytest.raises(UserError, match=message):
        Extractor("dinov2-small", tmp_path).features(random_photo())


def test_a_failed_download_names_the_way_round(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("many lines")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"Cannot download facebook/dinov2-base .* --weights\.$"):
        Extractor("dinov2-base")


def test_an_unknown_backbone_lists_the_known():
    with pytest.raises(UserError, match="vgg16-pool5, vgg16-fc7"):
        Extractor("resnet")
