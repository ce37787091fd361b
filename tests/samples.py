"""Small random files in VisDial's format, ragged in every way that the format allows."""

import dataclasses
import json

import h5py
import jax
import numpy as np

from hast_jax.core.keys import assemble
from hast_jax.data.batching import make_batch
from hast_jax.data.preparation import prepare_for_training
from hast_jax.evaluation.overlap import Seen
from hast_jax.objectives.forward import StepKeys
from hast_jax.objectives.terms import Hast, StageOne
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.tasks.visdial.losses import StageTwo
from hast_jax.text.tokenizer import Tokenizer
from tests.reference import Dialog, Round
from tests.reference.model import Literal

# Few words, so that sentences share prefixes.
WORDS = "yes no the a dog cat is red blue two it has big small".split()
ROUNDS, OPTIONS, REGIONS, WIDTH = 4, 13, 3, 5
KEYS = StepKeys(jax.random.key(0), jax.random.key(1))
TINY = [
    "--config.model.hidden_size=8",
    "--config.model.embedding_size=6",
    "--config.model.eca_heads=3",
    "--config.model.mfb_size=7",
    "--config.model.mfb_factors=2",
    "--config.model.rerank_top=4",
    "--config.model.rerank_pool=6",
    "--config.data.min_word_count=1",
    "--config.data.caption_length=7",
    "--config.data.question_length=5",
    "--config.data.answer_length=4",
]


def sentences(rng, count, longest):
    """Distinct in their first three words, so that none ties with another once cut."""
    found = {}
    while len(found) < count:
        words = rng.choice(WORDS, rng.integers(1, longest + 1)).tolist()
        found[tuple(words[:3])] = " ".join(words)
    return list(found.values())


def dialog_file(image_ids, seed=0):
    """The first dialog has every round and option; later ones may have fewer."""
    rng = np.random.default_rng(seed)
    questions, answers = sentences(rng, 20, 6), sentences(rng, 40, 6)

    def turn(count):
        options, target = rng.permutation(len(answers))[:count].tolist(), int(rng.integers(count))
        question = int(rng.integers(len(questions)))
        return {
            "question": question,
            "answer": options[target],
            "answer_options": options,
            "gt_index": target,
        }

    dialogs = [
        {
            "image_id": image_id,
            "caption": sentences(rng, 1, 9)[0],
            "dialog": [turn(OPTIONS - 10 * (n % 3 == 1 and t == 1)) for t in range(ROUNDS - n % 4)],
        }
        for n, image_id in enumerate(image_ids)
    ]
    data = {"questions": questions, "answers": answers, "dialogs": dialogs}
    return {"version": "1.0", "split": "val", "data": data}


def as_text(content, options=False):
    """The dialogs of an official file as the records of a JSONL file."""
    data = content["data"]

    def spelt(turn):
        said = {key: data[f"{key}s"][turn[key]] for key in ("question", "answer")}
        if options:
            said["answer_options"] = [data["answers"][index] for index in turn["answer_options"]]
            said["gt_index"] = turn["gt_index"]
        return said

    return [{**dialog, "dialog": list(map(spelt, dialog["dialog"]))} for dialog in data["dialogs"]]


def regions_of(image_id, width=WIDTH):
    rng = np.random.default_rng(image_id)
    return rng.normal(size=(REGIONS - image_id % REGIONS, width)).astype(np.float16)


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path


def write_features(path, image_ids, width=WIDTH):
    image_ids = list(image_ids)[::-1]  # Real files are not in dialog order either.
    features = np.zeros((len(image_ids), REGIONS, width), np.float32)
    counts = [len(regions_of(image_id)) for image_id in image_ids]
    for row, image_id, count in zip(features, image_ids, counts, strict=True):
        row[:count] = regions_of(image_id, width)
    return write_h5(path, image_id=image_ids, features=features, num_boxes=counts)


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


IMAGE_IDS = {"train": range(30, 41), "val": range(60, 65)}


def write_source(folder, version="1.0"):
    folder.mkdir(exist_ok=True)
    for seed, (split, image_ids) in enumerate(IMAGE_IDS.items()):
        write_json(folder / f"visdial_{version}_{split}.json", dialog_file(image_ids, seed))
        write_features(folder / f"features_{split}.h5", image_ids)
    return folder


class Sample:
    """The train split twice: through the product's pipeline, and as plain lists of word ids."""

    def __init__(self, source_dir):
        flags = [*TINY, f"--config.data.source_dir={source_dir}"]
        self.settings = load_settings("hacan_hast", flags)
        prepared = prepare_for_training(self.settings.data)["train"]
        self.tokenizer = Tokenizer.from_counts(prepared.dialogs.word_counts(prepared.kept), 1)
        self.split = self.settings.data.open_split(prepared, self.tokenizer)
        data = json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"]
        self.dialogs = [self._plain(index, data) for index in range(len(data["dialogs"]))]

    def batch(self, model, indices, size=None, **options):
        """One for training, which serves for scoring too."""
        layout = model.layout(training=True, rollouts=True, **options)
        layout = dataclasses.replace(layout, replies=model.scorer.generative)
        return make_batch(self.split, indices, size or len(indices), layout)

    def model(self, config="hacan_hast", **changes):
        return model_of(
            load_settings(config, [*TINY, "--config.model.dropout=0"]), self.tokenizer, **changes
        )

    def params(self, model, batch=None):
        return random_params(model, batch or self.batch(model, [0]))

    def _plain(self, index, data):
        """The options are in the order that models see, so that scores compare place by place."""
        dialog, orders = data["dialogs"][index], self.split.dialog(index).options.tolist()
        lists = [
            sorted(t["answer_options"], key=o.index)
            for t, o in zip(dialog["dialog"], orders, strict=True)
        ]

        def ids(text, cap):
            words = self.tokenizer.words
            return [words.index(w) if w in words else 1 for w in text.split()[:cap]]

        rounds = [
            Round(
                question=ids(data["questions"][turn["question"]] + " ?", 5),
                answer=ids(data["answers"][turn["answer"]], 4),
                options=[ids(data["answers"][option], 4) for option in options],
                target=options.index(turn["answer"]),
            )
            for turn, options in zip(dialog["dialog"], lists, strict=True)
        ]
        regions = regions_of(dialog["image_id"]).astype(np.float32)
        return Dialog(regions, ids(dialog["caption"], 7), rounds)


def model_of(settings, tokenizer, **changes):
    """The model carries its settings, so that the literal forms need not trust its parts."""
    keys = dataclasses.replace(settings.model, **changes)
    model = build_model(dataclasses.replace(settings, model=keys), tokenizer)
    vars(model)["settings"] = keys
    return model


def objective_of(rerank=False, hast=None):
    first = assemble(Hast, hast) if hast else StageOne()
    return ((1.0, first), (1.0, StageTwo()))[: 1 + rerank]


def random_params(module, *inputs, scale=0.6, seed=0):
    """No weight starts at 0 or 1, where a wrong use of it would not show."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"]
    return jax.tree.map(lambda leaf: rng.normal(0, scale, leaf.shape).astype(np.float32), shapes)


def write_run(folder, sample, config, change=None, **changes):
    """A run folder of random weights, which costs no training."""
    model = sample.model(config, **changes)
    params, phase = sample.params(model), "joint" if model.settings.reranker else "supervised"
    if change:
        change(params)
    recipe = load_settings(config)
    settings = dataclasses.replace(recipe, data=sample.settings.data, model=model.settings)
    origins = {name: split.origin for name, split in prepare_for_training(settings.data).items()}
    seen = Seen(sample.split.fingerprints(), sample.split.image_fingerprints())
    run = RunFolder(folder)
    record = RunRecord(settings, sample.tokenizer, origins, sample.split.images.kind, False, seen)
    run.write(record, sample.split.training_answers())
    run.checkpoints(phase).save_params("best", 1, params, val=[{}] * (1 + model.settings.reranker))
    return Literal(model, params)
