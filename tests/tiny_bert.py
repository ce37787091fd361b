"""Tiny random models in the layouts of published ones, and dialogs as plain lists for them."""

import dataclasses
import json

import h5py
import jax
import numpy as np
from safetensors.numpy import save_file

from hast_jax.data.batching import make_batch
from hast_jax.data.preparation import prepare_for_training
from hast_jax.recipes.assembly import published_tokenizer
from hast_jax.recipes.loading import load_settings
from tests import samples
from tests.reference import Round
from tests.reference.transformer import Scene

WIDTH, HEADS, DEPTH, INNER = 8, 2, 2, 12
CLASSES = ["dog", "cat", "big dog"]
CHINESE = "是不有一只狗猫红色的吗"
PIECES = [*samples.WORDS, *"?,/123", "n", "##s", *CHINESE]
SPECIAL = {
    "bert": ["[PAD]", "[UNK]", "[CLS]", "[SEP]"],
    "roberta": ["<s>", "<pad>", "</s>", "<unk>"],
}
FRAMES = {"bert": ("[CLS]", "[SEP]", "[UNK]"), "roberta": ("<s>", "</s>", "<unk>")}
CAPS = ["caption_length=7", "question_length=5", "answer_length=4"]
FLAGS = [
    *("--config.model.hidden_size=6", "--config.model.dropout=0", "--config.model.rerank_top=4"),
    *(f"--config.data.{cap}" for cap in CAPS),
]


def _tokenizer(family):
    vocabulary = {piece: number for number, piece in enumerate(SPECIAL[family] + PIECES)}
    start, end, unknown = FRAMES[family]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    return {
        "version": "1.0",
        # Published files come with a cut of their own.
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [
            {"id": vocabulary[own], "content": own, "special": True, **flags}
            for own in SPECIAL[family]
        ],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": [start, vocabulary[start]],
            "sep": [end, vocabulary[end]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def write_bert(folder, family="bert", positions=64, prefix="", norm=("weight", "bias"), seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    samples.write_json(folder / "tokenizer.json", _tokenizer(family))
    words = len(SPECIAL[family] + PIECES)
    is_roberta = family == "roberta"
    tables = {"word": words, "position": positions + 2 * is_roberta}
    tables["token_type"] = 1 if is_roberta else 2
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    norms = ["embeddings.LayerNorm"]
    for layer in (f"encoder.layer.{number}" for number in range(DEPTH)):
        names = ("self.query", "self.key", "self.value", "output.dense")
        dense = {f"attention.{name}": (WIDTH, WIDTH) for name in names}
        dense |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
        for name, shape in dense.items():
            shapes |= {f"{layer}.{name}.weight": shape, f"{layer}.{name}.bias": shape[:1]}
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    rng = np.random.default_rng(seed)
    tensors = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name in norms:
        tensors[f"{name}.{norm[0]}"] = rng.normal(1, 0.2, WIDTH)
        tensors[f"{name}.{norm[1]}"] = rng.normal(0, 0.2, WIDTH)
    tensors = {prefix + name: own.astype(np.float32) for name, own in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "_name_or_path": str(folder),
        "model_type": family,
        "hidden_act": "gelu",
        "hidden_size": WIDTH,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": HEADS,
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": tables["position"],
        "vocab_size": words,
        "pad_token_id": int(is_roberta),
    }
    samples.write_json(folder / "config.json", config)
    return folder


def classes_of(image_id):
    return [(image_id * row) % 3 for row in range(len(samples.regions_of(image_id)))]


def boxes_of(image_id):
    corners = np.random.default_rng(image_id).random((samples.REGIONS, 2, 2), np.float32)
    return np.sort(corners, axis=1).reshape(-1, 4)


def add_details(folder):
    """Gives the feature files of a source folder boxes and classes."""
    for path in folder.glob("*.h5"):
        with h5py.File(path, "a") as file:
            ids = file["image_id"][()].tolist()
            file["boxes"] = np.stack([boxes_of(own) for own in ids])
            file["classes"] = [[*classes_of(own), 9, 9][: samples.REGIONS] for own in ids]
            file["class_names"] = CLASSES
    return folder


def pieces(text, cap=None):
    """Returns the ids that the product should give to the words of `text`."""
    return [1 + 4 + PIECES.index(word) for word in text.replace("?", " ?").split()[:cap]]


def varied_params(model, batch):
    params = samples.random_params(model, batch, scale=0.5)
    if shortcuts := params["encoder"].get("shortcuts"):
        # A sum over many tokens would saturate every softmax, and so hide errors.
        shortcuts["wording"] = jax.tree.map(lambda own: own / 10, shortcuts["wording"])
    # With scales around 0, little of a token would get through the layers.
    return jax.tree.map_with_path(lambda path, own: own + (path[-1].key == "scale"), params)


class BertSample:
    """The train split twice: through the product's pipeline, and as plain lists of ids."""

    def __init__(self, source_dir, model_dir):
        flags = [f"--config.data.source_dir={source_dir}", f"--config.model.pretrained={model_dir}"]
        self.settings = load_settings("transformer:small", [*FLAGS, *flags])
        self.folder, self.tokenizer = model_dir, published_tokenizer(self.settings)
        prepared = prepare_for_training(self.settings.data)["train"]
        self.split = self.settings.data.open_split(prepared, self.tokenizer)
        data = json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"]
        self.dialogs = [self._plain(index, data) for index in range(len(data["dialogs"]))]

    def model(self, **changes):
        return samples.model_of(self.settings, self.tokenizer, **{"reranker": True, **changes})

    def batch(self, model, indices, size=None, split=None, **options):
        layout = dataclasses.replace(model.layout(training=True, rollouts=True), **options)
        return make_batch(split or self.split, indices, size or len(indices), layout)

    def params(self, model):
        return varied_params(model, self.batch(model, [0]))

    def _plain(self, index, data):
        dialog, orders = data["dialogs"][index], self.split.dialog(index).options.tolist()
        rounds = []
        for turn, order in zip(dialog["dialog"], orders, strict=True):
            options = sorted(turn["answer_options"], key=order.index)
            answers = [pieces(data["answers"][own], 4) for own in options]
            question, target = data["questions"][turn["question"]], options.index(turn["answer"])
            rounds.append(Round(pieces(f"{question} ?", 5), answers[target], answers, target))
        image = dialog["image_id"]
        names = [CLASSES[own] for own in classes_of(image)]
        by_count = sorted(set(names), key=lambda name: (-names.count(name), name))
        listed = " , ".join(f"{names.count(name)} {name}" for name in by_count)
        regions = samples.regions_of(image).astype(np.float32)
        boxes, caption = boxes_of(image)[: len(regions)], pieces(dialog["caption"], 7)
        return Scene(regions, boxes, pieces(listed, 7), caption, rounds)
