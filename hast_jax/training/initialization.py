"""The weights that a run starts from."""

import dataclasses
import shlex
from pathlib import Path

import jax
import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.data.batch import Batch
from hast_jax.data.batching import make_batch
from hast_jax.data.glove import read_glove
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.models.network import Network, Params
from hast_jax.models.text.pretrained import PretrainedText
from hast_jax.recipes.settings import Settings
from hast_jax.runs.model_choice import choose
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.text.tokenizer import SPECIAL_WORDS
from hast_jax.tfds_builders.feature_files import FeatureKind

# Model settings that weights do not depend on.
_ADJUSTABLE = (
    "dropout",
    "temperature",
    "marks_own_answers",
    "rerank_top",
    "rerank_pool",
    "rerank_train_top",
    "sentence_layout",
    "step_shape",
    "precision",
)


def example_batch(model: Network, split: Split) -> Batch:
    """Builds a one-dialog batch for initialising the model."""
    layout = dataclasses.replace(model.layout(training=False), answers=model.encodes_answers)
    return make_batch(split, [0], 1, layout)


def weight_shapes(model: Network, split: Split) -> Params:
    return jax.eval_shape(model.init, jax.random.key(0), example_batch(model, split))["params"]


def initial_params(model: Network, settings: Settings, split: Split) -> Params:
    """Returns the weights of `init_from`, or random ones beside GloVe's or a pretrained model's."""

    def random_params() -> Params:
        key, example = jax.random.key(settings.seed), example_batch(model, split)
        return jax.tree.map(np.array, jax.jit(model.init)(key, example)["params"])

    if settings.init_from:
        if settings.data.glove:
            say("The embeddings come from init_from, so data.glove is not read.")
        source = TrainedRun.load(settings.init_from, settings.init_phase)
        say(f"Starting from {source.path}, with {source.choice}.")
        if not settings.model.reranker or source.choice.trained_stages > 1:
            return source.params
        say("Those weights have no trained re-ranker, so that stage starts untrained.")
        return {**source.params, "reranker": random_params()["reranker"]}
    params, tokenizer = random_params(), model.text.tokenizer
    if isinstance(model.text, PretrainedText):
        params[model.text.weights_name] = model.text.published_weights()
    if settings.data.glove:
        vectors = read_glove(
            local_path(settings.data.glove), tokenizer, settings.model.embedding_size
        )
        params["embeddings"][list(vectors)] = list(vectors.values())
        words = len(tokenizer) - len(SPECIAL_WORDS)
        say(f"GloVe covers {len(vectors)} of {words} words ({len(vectors) / max(words, 1):.1%}).")
    return params


def inherits_reranker(settings: Settings) -> bool:
    """Tells whether the weights of `init_from` come with a re-ranker that was trained on them."""
    source = RunFolder(settings.init_from)
    return choose(source, source.read().settings, settings.init_phase).trained_stages > 1


def require_same_model(source: RunRecord, settings: Settings, features: FeatureKind) -> None:
    theirs, ours = dataclasses.asdict(source.settings.model), dataclasses.asdict(settings.model)
    theirs["reranker"] |= ours["reranker"] and settings.joint.epochs > 0  # That phase can add one.
    if not inherits_reranker(settings):
        theirs["rerank_design"] = ours["rerank_design"]
    if Path(theirs["pretrained"]).name == Path(ours["pretrained"]).name:  # A folder may have moved.
        theirs["pretrained"] = ours["pretrained"]
    keys = [
        key for key in ours if key not in _ADJUSTABLE and theirs.get(key, ours[key]) != ours[key]
    ]
    differences = [f"model.{key} is {theirs[key]} there and {ours[key]} here" for key in keys]
    needs = [shlex.quote(f"--config.model.{key}={theirs[key]}") for key in keys]
    if source.features != features:
        differences.append(f"the features are {source.features} there and {features} here")
        place = source.origins["val"].features_place if source.features.width else "none"
        needs.append(shlex.quote(f"--config.data.features={place}"))
    if differences:
        raise UserError(
            f"init_from={settings.init_from} does not fit: {'; '.join(differences)}. Its weights "
            f"need {' '.join(needs)}, or start from --config {settings.init_from}/config.json."
        )
